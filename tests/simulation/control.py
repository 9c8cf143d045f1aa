"""A scheduler and a conductor without threads: the real methods, stores and workflows, one step at a time."""

import functools

from roost.common import bus, wire
from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context
from roost.common.packages import classes_of
from roost.conductor.actions.instance_operations import Operations
from roost.conductor.actions.instances import Instances
from roost.conductor.actions.nodes import Nodes
from roost.conductor.engine.ledger_watcher import Watcher
from roost.conductor.engine.runner import Runner
from roost.conductor.state.store import LEASE_S
from roost.sched import rpc
from roost.sched.claims import reports
from roost.sched.decision.policy import load_policy
from roost.sched.loop.metrics import Metrics
from roost.sched.loop.scheduler import Scheduler as Core
from tests.rig.ledger import configured
from tests.simulation.chance import Crash


@functools.cache
def _methods():
    """They are slow to make and keep no state, so all runs share them."""
    core = Core(None, load_policy(configured()))
    return (
        core,
        bus.Endpoint(SchedulerClient.methods, *(kind(core) for kind in classes_of(rpc, rpc.Methods))),
        Metrics(),
    )


class Scheduler:
    """It stands in for the loop, with a transaction for each job."""

    def __init__(self, name, chance, storage):
        self.name = name
        self._chance = chance
        self._store = storage.ledger_store()
        self._core, self._endpoint, self.metrics = _methods()

    def dispatch(self, name, context, arguments):
        self._core.loop, self._core.rng = self, self._chance
        return self._endpoint.dispatch(name, {"request_id": "req-cast", **context}, arguments)

    def write(self, context, work, instances=0):
        results = []
        self._store.transact(lambda cache: results.append(work(cache)))
        return results[-1]

    def read(self, context, work):
        self._store.refresh()
        with self._store.cache.trial():
            return work(self._store.cache)

    def offer_usages(self, usages):
        self.write(None, lambda cache: [reports.apply_usage(cache, usage) for usage in usages])

    def offer_report(self, report):
        now = self._chance.wall_clock(self.name)
        self.write(None, lambda cache: [reports.apply_snapshot(cache, report, s, now) for s in report.snapshots])


class Conductor:
    """In place of the engine, it takes any lane that has work, and pays no heed to another conductor's lease."""

    def __init__(self, name, chance, storage, network):
        self.name = name
        self.alive = True
        self._chance = chance
        self._network = network
        self.store = store = storage.instance_store(lambda: chance.wall_clock(name))
        self.scheduler = scheduler = SchedulerClient(self)
        self.runner = Runner(store, scheduler, lambda agent: AgentClient(self, server=agent), max_attempts=3)
        self.instances = Instances(store, None, scheduler, _ignore, chance.new_id)
        self.operations = Operations(self.instances, scheduler)
        self.nodes = Nodes(store, scheduler, _ignore)
        self.watcher = Watcher(store, scheduler, _ignore, buckets=3)
        self.stalled = []
        """Lanes that it planned some time ago, and has yet to run."""

    def call(self, *message):
        try:
            return self._network.call(*message)
        finally:
            if not self.alive:
                raise Crash

    def dispatch(self, name, context, arguments):
        assert name == "get_drop_orders"
        return wire.plain(self.nodes.get_drop_orders(Context(), **arguments))

    def lanes(self):
        lanes = {}
        for instance in sorted(self.store.due(1000, LEASE_S), key=lambda each: each.name):
            if work := self.runner.plan(instance):
                lanes.setdefault(work.lane, []).append(work)
        return list(lanes.values())

    def step(self):
        if self.stalled and self._chance.random() < 0.1:
            self.runner.run(self.stalled.pop(0))
        elif lanes := self.lanes():
            lane = self._chance.choice(lanes)
            if self._chance.strikes("conductor stalled"):
                self.stalled.append(lane)
            else:
                self.runner.run(lane)


def _ignore(instances):
    """Work is found in the store, as it is after a crash."""
