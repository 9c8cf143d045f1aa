"""Syncs the ledger with Nova's databases, off the decision path, and writes only what has changed.

Each database has its own thread, so a Nova cell that hangs delays no other. Whether a cell is reachable is kept in
this scheduler and not in the ledger, because another scheduler may be able to reach it.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

from oslo_config import cfg

from roost.common.chunks import chunks
from roost.common.context import Context
from roost.sched.fleet.nodes import forget_node
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import ClaimRecord
from roost.sched.loop.loop import Loop
from roost.sched.nova.db.api_reader import EMPTY, ApiDbContent, read_api_db, store_aggregates
from roost.sched.nova.db.cell_reader import CellReader
from roost.sched.nova.db.computes import UNMAPPED, Compute, fact, in_cell, store_compute
from roost.sched.nova.db.databases import NovaDatabase, cell_url
from roost.sched.nova.sync import confirm_claims
from roost.sched.nova.sync.polling import Poller

CATCH_UP_S = 5.0
START_S = 120.0
NODES_PER_JOB = 200

_CONTEXT = Context("nova-sync")


class NovaSync:
    def __init__(self, conf: cfg.ConfigOpts, loop: Loop, interval_s: float) -> None:
        self.conf = conf
        """Nova's configuration. A reload replaces it."""
        self.loop = loop
        self.api_db: ApiDbContent = EMPTY
        self._interval_s = interval_s
        self._database = NovaDatabase(conf.api_database.connection, "Nova's API database")
        self._poller = Poller(self._database.name, self._round, self._close, interval_s)
        self._cells: dict[str, _CellSync] = {}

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
        _request_rounds([self._poller], until)
        _request_rounds([cell.poller for cell in self._cells.values()], until)

    def cells_down(self) -> list[str]:
        return [key for key, cell in self._cells.items() if cell.poller.failing]

    def compute(self, cell: str, node: str) -> Compute | None:
        sync = self._cells.get(cell)
        return sync.reader.computes.get(node) if sync else None

    def _round(self) -> None:
        with self._database.reading() as connection:
            api_db = read_api_db(connection, self.api_db)
        _write_if_new(self.loop, partial(store_aggregates, api_db=api_db))
        self.api_db = api_db
        cells = {key: cell for key, cell in self._cells.items() if cell.url == _url_in(api_db, key)}
        for key in self._cells.keys() - cells.keys():
            self._cells[key].poller.stop()
        for key in api_db.cells.keys() - cells.keys():
            cells[key] = _CellSync(self, key, self._interval_s)
            cells[key].poller.start()
        self._cells = cells

    def _close(self) -> None:
        self.stop()  # the last round may have started a cell's poller
        self._database.close()


class _CellSync:
    def __init__(self, sync: NovaSync, key: str, interval_s: float) -> None:
        cell = sync.api_db.cells[key]
        self.url = cell.url
        self.reader = CellReader(key)
        self.poller = Poller(f"Nova's cell {cell.name}", self._round, self._close, interval_s)
        self._sync, self._key = sync, key
        self._database: NovaDatabase | None = None
        self._hosts: dict[str, frozenset[str]] = {}
        """`ApiDbContent.hosts` as last written to the ledger."""

    def _round(self) -> None:
        loop, conf, reader, hosts = self._sync.loop, self._sync.conf, self.reader, self._sync.api_db.hosts
        self._database = self._database or NovaDatabase(cell_url(self.url, conf.database.connection), "its database")
        records, mismatched = loop.read(_CONTEXT, self._survey)
        with self._database.reading() as connection:
            # Read instances first, so that the node rows already include the NUMA usage of the instances found.
            rows = confirm_claims.look_up(connection, records)
            reader.read(connection, time.time(), conf.service_down_time)
        reader.stale |= mismatched
        for host, _ in () if hosts is self._hosts else hosts.items() ^ self._hosts.items():
            reader.stale |= reader.nodes_of(host)
        for keys in chunks(list(reader.stale), NODES_PER_JOB):
            _write_if_new(loop, partial(self._store, keys, hosts))
        reader.stale.clear()
        self._hosts = hosts
        if records:
            _write_if_new(loop, partial(confirm_claims.confirm, records=records, rows=rows, now=time.time()))

    def _survey(self, cache: Cache) -> tuple[list[ClaimRecord], set[str]]:
        """The Nova cell's reservations, and the nodes that are in the ledger or in the `CellReader` but not both."""
        rows, known, mismatched = in_cell(cache.hosts, self._key).nonzero()[0], self.reader.computes, set()
        if len(rows) != len(known):
            mismatched = ({cache.hosts.at(row).id for row in rows} ^ known.keys()) & cache.providers.keys()
        return confirm_claims.unconfirmed(cache, self._key), mismatched

    def _store(self, keys: Sequence[str], hosts: dict[str, frozenset[str]], cache: Cache) -> None:
        for key in keys:
            if compute := self.reader.computes.get(key):
                mapped = compute.host in hosts
                status = self.reader.status(compute.host) if mapped else UNMAPPED
                joined = hosts.get(compute.host, frozenset())
                left = self._hosts.get(compute.host, frozenset()) - joined
                store_compute(cache, compute, status, joined, left, time.time())
            elif (host := cache.hosts.by_id.get(key)) and fact(host, "cell_uuid") == self._key:
                forget_node(cache, key)

    def _close(self) -> None:
        if self._database:
            self._database.close()


def _url_in(api_db: ApiDbContent, key: str) -> str | None:
    return api_db.cells[key].url if key in api_db.cells else None


def _request_rounds(pollers: Sequence[Poller], until: float) -> None:
    answering = [poller for poller in pollers if not poller.known_down]
    for poller in answering:
        poller.request_round()
    for poller in answering:
        poller.wait(until)


def _write_if_new(loop: Loop, work: Callable[[Cache], None]) -> None:
    """Try `work` as a read first, so that the ledger's lock is taken only if there is something to write."""

    def changes_something(cache: Cache) -> bool:
        mark = len(cache.changes)
        work(cache)
        return len(cache.changes) > mark

    if loop.read(_CONTEXT, changes_something):
        loop.write(_CONTEXT, work)
