"""A scheduler and a conductor without threads: the real loop, engine, stores and workflows, one step at a time."""

import functools
import logging
from contextlib import suppress

from roost.common import bus, wire
from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context
from roost.common.errors import Unavailable
from roost.common.logs import Outage
from roost.common.packages import classes_of
from roost.conductor.actions.instance_operations import Operations
from roost.conductor.actions.instances import Instances
from roost.conductor.actions.nodes import Nodes
from roost.conductor.actions.plans import Plans
from roost.conductor.actions.projects import Projects
from roost.conductor.actions.strays import Strays
from roost.conductor.engine.lanes import Engine
from roost.conductor.engine.ledger_watcher import Watcher
from roost.conductor.engine.plan_runner import PlanRunner
from roost.conductor.engine.queue_follower import QueueFollower
from roost.conductor.engine.runner import Runner
from roost.conductor.engine.silence import Silence
from roost.conductor.recovery.brake import Calm
from roost.conductor.recovery.recoverer import Recoverer
from roost.conductor.recovery.steps import RecoverySteps
from roost.conductor.state.instance_rows import LEASE_S
from roost.conductor.state.node_states import NodeStateCache
from roost.conductor.state.plans import PlanStore
from roost.sched import rpc
from roost.sched.decision.policy import load_policy
from roost.sched.fleet.catch_up import CatchUp
from roost.sched.loop.loop import Loop
from roost.sched.loop.metrics import Metrics
from roost.sched.loop.queue_runner import QueueRunner
from roost.sched.loop.scheduler import Scheduler as Core
from roost.sched.queue.dispatcher import Dispatcher
from tests.rig.ledger import configured
from tests.simulation.chance import Crash

DOWN_S = 30
RESERVATION_INTERVALS = 5


@functools.cache
def _shared():
    """They are slow to make, and keep nothing that bears on a run."""
    queue, scheduler = {"order": "arrival", "preemption_notice": 1}, {"reservation_intervals": RESERVATION_INTERVALS}
    conf = configured({"DEFAULT": {"service_down_time": DOWN_S}, "queue": queue, "scheduler": scheduler})
    return load_policy(conf), Metrics(), classes_of(rpc, rpc.Methods)


class Scheduler(Loop):
    """A caller runs the loop's turns itself. Whatever others queue while it waits joins the same batch."""

    def __init__(self, name, world):
        policy, metrics, methods = _shared()
        self.name, self.alive, self.failing = name, True, False
        self._world, self._chance = world, world.chance
        self.broker = Outage(logging.getLogger("roost"), "the broker", self)
        self.catch_up = catch_up = CatchUp()
        store = world.storage.ledger_store(lambda restored: catch_up.begin(self.time(), restored=restored))
        queue = QueueRunner(Dispatcher(lambda: policy, world.chance), catch_up)
        super().__init__(
            store, self.broker, clock=self, metrics=metrics, in_service=lambda: policy.in_service, queue=queue
        )
        core = Core(self, policy, world.chance, catch_up)
        self._endpoint = bus.Endpoint(SchedulerClient.methods, *(kind(core) for kind in methods))

    def time(self):
        return self._chance.wall_clock(self.name)

    def monotonic(self):
        return self._chance.elapsed

    def dispatch(self, name, context, arguments):
        answer = self._endpoint.dispatch(name, {"request_id": "req-cast", **context}, arguments)
        if self.backlog and not self._chance.strikes("reports queued"):
            self.turn()
        return answer

    def turn(self):
        self._world.scheduling = self.name
        failures = self._failed_commits()
        succeeded = super().turn()
        self.failing = self._failed_commits() > failures
        if self.catch_up.reports_wanted.is_set():
            self.catch_up.reports_wanted.clear()
            self._world.roll_call()
        return succeeded

    def write(self, context, work, instances=0, *, resumable=False):
        return self._await(self.submit_write(context, work, instances, resumable=resumable))

    def read(self, context, work, *, resumable=False):
        return self._await(self.submit_read(context, work, resumable=resumable))

    def _failed_commits(self):
        return self._chance.seen["commit failed"] + self._chance.seen["commit of unknown outcome"]

    def _await(self, reply):
        self._world.meanwhile()
        while self.alive and not reply.done():
            self.turn()
        if not self.alive:
            raise Unavailable("no answer")
        return reply.result()


class Conductor:
    """The engine's threads are a list of lanes, which run in any order."""

    def __init__(self, name, chance, storage, network):
        self.name = name
        self.alive = True
        self._chance = chance
        self._network = network
        self.store = store = storage.instance_store(lambda: chance.wall_clock(name))
        self.scheduler = scheduler = SchedulerClient(self)
        node_states = NodeStateCache()
        silence = Silence(scheduler, self._agent, node_states)
        self.runner = Runner(store, scheduler, self._agent, silence, 3, chance.new_id)
        self.threads = []
        self.stalled = []
        """Threads that were started some time ago, and have yet to run."""
        self.engine = Engine(self.runner, self.threads.append, lambda: chance.elapsed)
        push = self.engine.push
        self.follower = QueueFollower(store, scheduler, push, compare_s=5)
        projects = Projects(store, scheduler, lambda: self.follower.news)
        self.instances = Instances(store, None, scheduler, push, node_states, projects, chance.new_id)
        self.operations = Operations(self.instances, scheduler)
        self.nodes = Nodes(store, scheduler, scheduler, self._agent, push, chance.new_id)
        self.strays = Strays(store, scheduler, self._agent, push, silence)
        self.watcher = Watcher(store, scheduler, push, silence, buckets=3)

    def add_planning(self, database, settings, power):
        """Plans and recovery, which only some seeds have."""
        chance, store, scheduler, plans = self._chance, self.store, self.scheduler, PlanStore(database)
        self.plans = Plans(plans, store, self.instances, scheduler, scheduler, lambda: None)
        self.plan_runner = PlanRunner(plans, store, scheduler, self.engine.push, chance.new_id)
        steps = RecoverySteps(store, scheduler, self._agent, self.nodes.relocator)
        shell = {"start": self.threads.append, "clock": store.clock, "new_id": chance.new_id}
        self.recoverer = Recoverer(database, scheduler, steps, Calm([], self), settings, power, **shell)
        self.watcher.restarts_guests = settings.restart_guests

    def monotonic(self):
        return self._chance.elapsed

    def call(self, *message):
        try:
            return self._network.call(*message)
        finally:
            if not self.alive:
                raise Crash

    def dispatch(self, name, context, arguments):
        assert name == "get_drop_orders"
        return wire.plain(self.nodes.get_drop_orders(Context(), **arguments))

    def step(self):
        self.engine.sweep()
        if self.stalled and self._chance.random() < 0.1:
            self.stalled.pop(0)()
        elif self.threads:
            thread = self.threads.pop(self._chance.randrange(len(self.threads)))
            if self._chance.strikes("conductor stalled"):
                self.stalled.append(thread)
            else:
                thread()

    def finish(self):
        """Run all that can run now."""
        self.engine.sweep()
        for _ in range(200):
            if not (waiting := self.stalled or self.threads):
                return
            with suppress(Crash):
                waiting.pop(0)()

    def lanes(self):
        """All the work in the store, whoever has the lease, for tests that choose each step themselves."""
        lanes = {}
        due = (e for project in self.store.due_projects(LEASE_S) for e in self.store.due(project, 1000, 2**30, LEASE_S))
        for instance in sorted(due, key=lambda each: each.name):
            if work := self.runner.plan(instance):
                lanes.setdefault(work.lane, []).append(work)
        return list(lanes.values())

    def _agent(self, name):
        return AgentClient(self, server=name)
