"""Connections to all of a Nova's databases, for one question or one command."""

import contextlib
from collections.abc import Iterator
from typing import Self

import sqlalchemy as sa
from oslo_config import cfg

from roost.sched.nova.db.api_reader import NovaCell, read_cells
from roost.sched.nova.db.databases import CELL0, NovaDatabase, cell_url


class NovaConnections:
    """A context manager, for one thread."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.conf = conf
        self.cells: dict[str, NovaCell] = {}
        """With cell0."""
        self._api = NovaDatabase(conf.api_database.connection, "Nova's API database")
        self._opened: dict[str, NovaDatabase] = {}

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._api.close)
            self.find_cells()
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for database in (self._api, *self._opened.values()):
            database.close()

    @property
    def with_hosts(self) -> list[str]:
        return [key for key in self.cells if key != CELL0]

    def find_cells(self) -> None:
        with self.api() as connection:
            self.cells = read_cells(connection)

    @contextlib.contextmanager
    def api(self) -> Iterator[sa.Connection]:
        with self._api.reading() as connection:
            yield connection

    @contextlib.contextmanager
    def cell(self, key: str) -> Iterator[sa.Connection]:
        cell = self.cells[key]
        if cell.url not in self._opened:
            url = cell_url(cell.url, self.conf.database.connection)
            self._opened[cell.url] = NovaDatabase(url, f"the database of Nova's cell {cell.name}")
        with self._opened[cell.url].reading() as connection:
            yield connection
