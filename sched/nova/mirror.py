"""Keeps the ledger true to Nova's databases, off the decision's path, and writes only what has changed.

Each database has a thread of its own, so a cell that hangs holds up no other. Whether a cell can be reached is
this scheduler's own knowledge and stays out of the ledger, because another scheduler may reach it.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

from oslo_config import cfg

from roost.common.chunks import chunks
from roost.common.context import Context
from roost.sched.api import books
from roost.sched.cache import Cache
from roost.sched.ledger.records import Holding
from roost.sched.loop import Loop
from roost.sched.nova import settling
from roost.sched.nova.census import Census
from roost.sched.nova.computes import Compute, Standing, fact, in_cell, store_compute
from roost.sched.nova.databases import NovaDatabase, cell_url
from roost.sched.nova.directory import EMPTY, Directory, read_directory, store_aggregates
from roost.sched.nova.polling import Poller

CATCH_UP_S = 5.0
START_S = 120.0
NODES_PER_JOB = 200

_CONTEXT = Context("nova-mirror")


class Mirror:
    def __init__(self, conf: cfg.ConfigOpts, loop: Loop, interval_s: float) -> None:
        self.conf = conf
        """Nova's. A reload replaces it."""
        self.loop = loop
        self.directory: Directory = EMPTY
        self._interval_s = interval_s
        self._database = NovaDatabase(conf.api_database.connection, "Nova's API database")
        self._poller = Poller(self._database.name, self._round, self._close, interval_s)
        self._cells: dict[str, _CellMirror] = {}

    def start(self) -> None:
        """Returns once the API database has been read, and each cell has been read or has failed."""
        self._poller.start()
        while self._poller.failing:
            time.sleep(0.05)
        self.catch_up(START_S)

    def stop(self) -> None:
        for poller in (self._poller, *(cell.poller for cell in self._cells.values())):
            poller.stop()

    def catch_up(self, timeout_s: float = CATCH_UP_S) -> None:
        """Wait until the ledger has all that Nova had recorded by now, in the databases that answer."""
        until = time.monotonic() + timeout_s
        _hurry([self._poller], until)
        _hurry([cell.poller for cell in self._cells.values()], until)

    def cells_down(self) -> list[str]:
        return [key for key, cell in self._cells.items() if cell.poller.failing]

    def compute(self, cell: str, node: str) -> Compute | None:
        mirror = self._cells.get(cell)
        return mirror.census.computes.get(node) if mirror else None

    def _round(self) -> None:
        with self._database.reading() as connection:
            directory = read_directory(connection, self.directory)
        _write_if_new(self.loop, partial(store_aggregates, directory=directory))
        self.directory = directory
        cells = {key: cell for key, cell in self._cells.items() if cell.url == _url_in(directory, key)}
        for key in self._cells.keys() - cells.keys():
            self._cells[key].poller.stop()
        for key in directory.cells.keys() - cells.keys():
            cells[key] = _CellMirror(self, key, self._interval_s)
            cells[key].poller.start()
        self._cells = cells

    def _close(self) -> None:
        self.stop()  # the last round may have started a cell
        self._database.close()


class _CellMirror:
    def __init__(self, mirror: Mirror, key: str, interval_s: float) -> None:
        cell = mirror.directory.cells[key]
        self.url = cell.url
        self.census = Census(key)
        self.poller = Poller(f"Nova's cell {cell.name}", self._round, self._close, interval_s)
        self._mirror, self._key = mirror, key
        self._database: NovaDatabase | None = None
        self._hosts: dict[str, frozenset[str]] = {}
        """The directory's hosts, as the ledger has them."""

    def _round(self) -> None:
        loop, conf, census, hosts = self._mirror.loop, self._mirror.conf, self.census, self._mirror.directory.hosts
        self._database = self._database or NovaDatabase(cell_url(self.url, conf.database.connection), "its database")
        holdings, amiss = loop.read(_CONTEXT, self._survey)
        with self._database.reading() as connection:
            # Guests first: the node's row then already has the cells of those that are seen.
            sightings = settling.look_up(connection, holdings)
            census.read(connection, time.time(), conf.service_down_time)
        census.stale |= amiss
        for host, _ in () if hosts is self._hosts else hosts.items() ^ self._hosts.items():
            census.stale |= census.nodes_of(host)
        for keys in chunks(list(census.stale), NODES_PER_JOB):
            _write_if_new(loop, partial(self._store, keys, hosts))
        census.stale.clear()
        self._hosts = hosts
        if holdings:
            _write_if_new(loop, partial(settling.settle, holdings=holdings, sightings=sightings, now=time.time()))

    def _survey(self, cache: Cache) -> tuple[list[Holding], set[str]]:
        """The cell's reservations, and the nodes that only one of the ledger and the census has."""
        rows, known, amiss = in_cell(cache.hosts, self._key).nonzero()[0], self.census.computes, set()
        if len(rows) != len(known):
            amiss = ({cache.hosts.at(row).id for row in rows} ^ known.keys()) & cache.providers.keys()
        return settling.unsettled(cache, self._key), amiss

    def _store(self, keys: Sequence[str], hosts: dict[str, frozenset[str]], cache: Cache) -> None:
        for key in keys:
            if compute := self.census.computes.get(key):
                mapped = compute.host in hosts
                standing = self.census.standing(compute.host) if mapped else Standing("Nova has not discovered it")
                joined = hosts.get(compute.host, frozenset())
                left = self._hosts.get(compute.host, frozenset()) - joined
                store_compute(cache, compute, standing, joined, left, time.time())
            elif (host := cache.hosts.by_id.get(key)) and fact(host, "cell_uuid") == self._key:
                books.forget_node(cache, key)

    def _close(self) -> None:
        if self._database:
            self._database.close()


def _url_in(directory: Directory, key: str) -> str | None:
    return directory.cells[key].url if key in directory.cells else None


def _hurry(pollers: Sequence[Poller], until: float) -> None:
    answering = [poller for poller in pollers if not poller.hopeless]
    for poller in answering:
        poller.hurry()
    for poller in answering:
        poller.wait(until)


def _write_if_new(loop: Loop, work: Callable[[Cache], None]) -> None:
    """A trial tells whether there is anything to write, without the ledger's lock."""

    def changes_something(cache: Cache) -> bool:
        mark = len(cache.changes)
        work(cache)
        return len(cache.changes) > mark

    if loop.read(_CONTEXT, changes_something):
        loop.write(_CONTEXT, work)
