"""Schedulers' loops without threads, on one real ledger and a clock that the test moves."""

import itertools
import logging

from roost.common.context import Context
from roost.common.errors import Unavailable
from roost.common.logs import Outage
from roost.common.names import derive_id
from roost.common.reports import Report, Snapshot
from roost.common.resources import Inventory, NodeSpec
from roost.sched.ledger.store import LedgerStore
from roost.sched.loop.loop import Loop

INTERVAL_S = 2
_SEQUENCE = itertools.count(1)


class HandClock:
    def __init__(self):
        self.elapsed = 0.0

    def time(self):
        return 1e9 + self.elapsed

    def monotonic(self):
        return self.elapsed


class FaultyStore(LedgerStore):
    away = False
    losing = False
    """Each batch runs twice, as when its first commit loses."""

    def refresh(self):
        if self.away:
            raise Unavailable("the database is unavailable")
        super().refresh()

    def transact(self, work):
        self.refresh()
        if self.losing:
            with self.cache.trial():
                work(self.cache)
        super().transact(work)


class HandLoop(Loop):
    def __init__(self, database, clock, **more):
        self.store = FaultyStore(database)
        self.broker = Outage(logging.getLogger("broker"), "the broker", clock)
        super().__init__(self.store, self.broker, clock=clock, **more)

    def read(self, context, work):
        reply = self.submit_read(context, work)
        self.turn()
        return reply.result(0)

    def heard(self):
        """The names of the nodes that have a heartbeat."""
        return self.read(Context(), lambda cache: {cache.providers[key].name for key in cache.heartbeats})


def node_id(name):
    return derive_id("node", name)


def report_of(*names, epoch=1):
    specs = [NodeSpec(node_id(name), name, {"VCPU": Inventory(8)}) for name in names]
    snapshots = tuple(Snapshot(spec, epoch, next(_SEQUENCE)) for spec in specs)
    return Report("agent", derive_id("journal"), INTERVAL_S, 0, snapshots)
