"""roost-conductor: joins the workflows to the database, the bus and HTTP."""

import time
from functools import partial
from pathlib import Path

from oslo_config import cfg

from roost.common import bus
from roost.common.clients import AgentClient, ConductorClient, NovaClient, SchedulerClient
from roost.common.context import Context
from roost.common.daemon.shell import when_available
from roost.common.daemon.threads import spawn
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.http.access import conductor_access
from roost.common.http.server import HttpServer, tls_of
from roost.common.http.tokens import Tokens
from roost.common.names import random_id
from roost.common.options import Options
from roost.common.planning.problems import PLAN_S
from roost.conductor.actions.audit import Auditor
from roost.conductor.actions.flavors import Flavors
from roost.conductor.actions.gate import Gate, GatedEndpoint
from roost.conductor.actions.guest_logs import GuestLogs
from roost.conductor.actions.instance_operations import Operations
from roost.conductor.actions.instances import Instances
from roost.conductor.actions.many_agents import ManyAgents
from roost.conductor.actions.nodes import Nodes
from roost.conductor.actions.nova import NovaQuestions
from roost.conductor.actions.plans import Plans
from roost.conductor.actions.projects import Projects
from roost.conductor.actions.rolls import Rolls
from roost.conductor.actions.strays import Strays
from roost.conductor.actions.trash import Trash
from roost.conductor.api.app import create_app
from roost.conductor.core import Conductor
from roost.conductor.engine.lanes import Engine
from roost.conductor.engine.ledger_watcher import Watcher
from roost.conductor.engine.plan_runner import PlanRunner
from roost.conductor.engine.queue_follower import QueueFollower
from roost.conductor.engine.runner import Runner
from roost.conductor.engine.silence import PING_S, Silence
from roost.conductor.engine.watch_thread import WatchThread
from roost.conductor.health import with_monitoring
from roost.conductor.notifications import Notifications
from roost.conductor.recovery import settings
from roost.conductor.recovery.brake import Calm
from roost.conductor.recovery.device_file import read_devices
from roost.conductor.recovery.fence_agents import FenceAgents
from roost.conductor.recovery.recoverer import Recoverer
from roost.conductor.recovery.steps import RecoverySteps
from roost.conductor.state.events import MAX_EVENTS
from roost.conductor.state.flavors import FlavorStore
from roost.conductor.state.node_states import NodeStateCache
from roost.conductor.state.pacing import Pacer
from roost.conductor.state.plans import PlanStore
from roost.conductor.state.store import InstanceStore

PUBLISH_FLAVORS_EVERY = 30
"""Counted in successful polls of the ledger."""

OPTIONS: list[Options] = [
    {
        "conductor": [
            cfg.StrOpt("bind", default="127.0.0.1:8774", help="HOST:PORT of the HTTP API."),
            cfg.FloatOpt(
                "call_timeout",
                default=10.0,
                min=0.1,
                max=3600,
                help="Seconds to wait for a scheduler or an agent. A call that times out is sent again.",
            ),
            cfg.IntOpt(
                "max_events",
                default=MAX_EVENTS,
                min=1000,
                help="How many events of instances are kept, for `roost instance events` and `roost export`.",
            ),
            cfg.FloatOpt(
                "watch_interval",
                default=2.0,
                min=0.05,
                max=3600,
                help="Seconds between looks at the ledger for guests that have died, fenced nodes that are back, "
                "and news of the queue that no scheduler has sent.",
            ),
        ]
    },
    settings.OPTIONS,
]


class ConductorService:
    def __init__(self, conf: cfg.ConfigOpts, via: bus.Bus, database: Database | None = None) -> None:
        self._bus = via
        self._host: str = conf.host
        self._database = database or Database(conf.database.connection)
        self.http = HttpServer(conf.conductor.bind, "[conductor] bind", tls_of(conf))
        timeout_s = conf.conductor.call_timeout
        scheduler = SchedulerClient(via, timeout_s)

        def agent(name: str) -> AgentClient:
            return AgentClient(via, timeout_s, name)

        store = InstanceStore(self._database, time.time, conf.conductor.max_events, Pacer())
        flavors = FlavorStore(self._database)
        node_states = NodeStateCache()
        silence = Silence(scheduler, partial(AgentClient, via, min(PING_S, timeout_s)), node_states)
        self._runner = Runner(store, scheduler, agent, silence, conf.scheduler.max_attempts)
        self._engine = Engine(self._runner)
        follower = QueueFollower(store, scheduler, self._engine.push)
        self._queue_thread = WatchThread("the queue", follower.look, lambda: self._watch_interval_s)
        planner, plans = SchedulerClient(via, PLAN_S + timeout_s), PlanStore(self._database)
        plan_runner = PlanRunner(plans, store, scheduler, self._engine.push, random_id)
        plan_thread = WatchThread("the plans", plan_runner.look, lambda: self._watch_interval_s)
        nodes = Nodes(store, scheduler, planner, agent, self._engine.push)
        recoverer = Recoverer(
            self._database,
            scheduler,
            RecoverySteps(store, scheduler, agent, nodes.relocator),
            Calm([via.outage, self._database.outage], time),
            *_recovery_of(conf),
            start=spawn,
            clock=time.time,
            new_id=random_id,
        )
        recovery_thread = WatchThread("the recoveries", recoverer.look, lambda: self._watch_interval_s)
        ledger_thread = WatchThread("the ledger", self._follow_ledger, lambda: self._watch_interval_s)
        self._threads = ledger_thread, self._queue_thread, plan_thread, recovery_thread
        projects = Projects(store, scheduler, lambda: follower.news)
        instances = Instances(store, flavors, scheduler, self._engine.push, node_states, projects)
        many_agents = ManyAgents()
        nova = NovaQuestions(scheduler, NovaClient(via, timeout_s), NovaClient(via, PLAN_S + timeout_s))
        self.core = Conductor(
            instances,
            Flavors(flavors, scheduler),
            Auditor(store, scheduler, agent, many_agents),
            Tokens(self._database),
            scheduler,
            store.history,
            Operations(instances, scheduler),
            nodes,
            Strays(store, scheduler, agent, self._engine.push, silence),
            Trash(instances, scheduler, agent, many_agents),
            GuestLogs(instances, scheduler, agent),
            projects,
            Plans(plans, store, instances, scheduler, planner, plan_thread.wake, nova),
            nova,
            Rolls(self._database, scheduler, time.time),
            recoverer,
            gate=Gate(),
            large_bodies=Gate(running=1),
        )
        self._access = conductor_access(conf, self.core.tokens)
        self._watcher = Watcher(store, scheduler, self._engine.push, silence)
        self._watcher.restarts_guests = recoverer.settings.restart_guests
        self._watch_interval_s: float = conf.conductor.watch_interval
        self._polls = 0
        self._notifications = Notifications(conf)
        store.history.listeners.append(self._notifications.announce)
        store.history.listeners.append(lambda _: plan_thread.wake() if plan_runner.is_running else None)

    def queue_changed(self, context: Context) -> None:
        self._queue_thread.wake()

    def start(self) -> None:
        when_available(lambda: schema.check(self._database))
        core = self.core
        self._notifications.start()
        self.http.start(with_monitoring(create_app(core, self._access), self._database, self._bus, self._engine, core))
        handlers = core.instances, core.operations, core.nodes, core.strays, core.trash, core.logs, core.projects
        endpoint = GatedEndpoint(
            core.gate, ConductorClient.methods, *handlers, core.plans, core.rolls, core.recoverer, self
        )
        self._server = self._bus.serve(bus.CONDUCTOR, self._host, endpoint)
        self._engine.start()
        for thread in self._threads:
            thread.start()

    def reload(self, conf: cfg.ConfigOpts) -> None:
        recoverer = self.core.recoverer
        recoverer.settings, recoverer.power = _recovery_of(conf)
        self._watcher.restarts_guests = recoverer.settings.restart_guests
        self._runner.max_attempts = conf.scheduler.max_attempts
        self._watch_interval_s = conf.conductor.watch_interval

    def stop(self) -> None:
        self.http.stop()
        self._server.stop()
        self._engine.stop()
        for thread in self._threads:
            thread.stop()
        self._notifications.stop()
        self._database.close()

    def _follow_ledger(self, interval_s: float) -> float:
        self._watcher.look()
        if self._polls % PUBLISH_FLAVORS_EVERY == 0:
            self.core.flavors.publish()
        self._polls += 1
        return interval_s


def _recovery_of(conf: cfg.ConfigOpts) -> tuple[settings.RecoverySettings, FenceAgents]:
    found, path = settings.RecoverySettings.of(conf), conf.recovery.fence_devices
    folder = Path(conf.config_file[0]).parent if conf.config_file else Path()
    return found, FenceAgents(read_devices(str(folder / path)) if path else {}, found.fence_timeout)
