"""roost-scheduler: joins the loop to the database, the bus and HTTP."""

import gc
import random
import sys
import time

from oslo_config import cfg

from roost.common import bus
from roost.common.clients import NovaClient, SchedulerClient
from roost.common.daemon.concurrency import YOUNG_OBJECTS
from roost.common.daemon.shell import when_available
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.http.access import access_for
from roost.common.http.server import HttpServer, tls_of
from roost.common.http.tokens import Tokens
from roost.common.options import Options
from roost.common.packages import classes_of
from roost.sched import rpc
from roost.sched.announcer import Announcer
from roost.sched.api.app import create_app
from roost.sched.decision import policy
from roost.sched.fleet.catch_up import CatchUp
from roost.sched.health import with_monitoring
from roost.sched.insight.warm_up import warm_up
from roost.sched.ledger.refusals import RefusalStore
from roost.sched.ledger.store import LedgerStore
from roost.sched.loop.loop import Loop
from roost.sched.loop.queue_runner import QueueRunner
from roost.sched.loop.scheduler import Scheduler
from roost.sched.nova import adapter
from roost.sched.nova.insight.methods import NovaMethods
from roost.sched.planner.process import PlannerProcesses
from roost.sched.queue.dispatcher import Dispatcher
from roost.sched.roll_call import RollCall

OPTIONS: list[Options] = [
    *policy.OPTIONS,
    adapter.OPTIONS,
    {"scheduler": [cfg.StrOpt("bind", default="127.0.0.1:8778", help="HOST:PORT of the Resource View API.")]},
]


class SchedulerService:
    def __init__(self, conf: cfg.ConfigOpts, via: bus.Bus, database: Database | None = None) -> None:
        self._bus = via
        self._host: str = conf.host
        self._database = database or Database(conf.database.connection)
        catch_up = CatchUp()
        self._store = LedgerStore(self._database, lambda restored: catch_up.begin(time.time(), restored=restored))
        queue = QueueRunner(Dispatcher(lambda: self.core.policy, random.Random()), catch_up)
        self._announcer = Announcer(queue.has_news, via)
        loop = Loop(self._store, via.outage, in_service=lambda: self.core.policy.in_service, queue=queue)
        self._planners = PlannerProcesses(conf)
        self.core: Scheduler = Scheduler(loop, policy.load_policy(conf), catch_up=catch_up, planners=self._planners)
        self.core.refusals = self._refusals = RefusalStore(self._database)
        self._roll_call = RollCall(self.core, via)
        self.http = HttpServer(conf.scheduler.bind, "[scheduler] bind", tls_of(conf))
        self._access = access_for(conf, Tokens(self._database), self.http)
        self._server: bus.Server | None = None
        self._nova = adapter.adapter_for(conf, self.core)
        self.core.serves_nova = self._nova is not None

    def start(self) -> None:
        _favour_latency()
        when_available(lambda: schema.check(self._database))
        when_available(self._store.refresh)
        warm_up(self._store.cache, self.core.policy, time.time())
        self.core.loop.start()
        self._refusals.start()
        self.http.start(with_monitoring(create_app(self.core, self._access), self.core, self._bus, self._database))
        handlers = [methods(self.core) for methods in classes_of(rpc, rpc.Methods)]
        for_nova = NovaMethods(self.core, self._nova.served if self._nova else None)
        endpoint = bus.Endpoint(SchedulerClient.methods | NovaClient.methods, *handlers, for_nova)
        self._server = self._bus.serve(bus.SCHEDULER, self._host, endpoint)
        self._roll_call.start()
        self._announcer.start()
        if self._nova:
            self._nova.start()

    def reload(self, conf: cfg.ConfigOpts) -> None:
        reloaded = policy.load_policy(conf)
        if self._nova:
            self._nova.reload(conf)
        self.core.policy, self._planners.conf = reloaded, conf

    def stop(self) -> None:
        self._planners.stop()
        self._roll_call.stop()
        self._announcer.stop()
        if self._nova:
            self._nova.stop()
        self.http.stop()
        if self._server:
            self._server.stop()
        self.core.loop.stop()
        self._refusals.stop()
        self._database.close()


def _favour_latency() -> None:
    """Keep a thread that builds a large response from delaying decisions.

    A decision releases the GIL at each read and write, and by default waits 5 ms each time to get it back. Also, a
    response's short-lived objects would trigger full garbage collections, each of which walks the whole ledger.
    """
    sys.setswitchinterval(0.0005)
    gc.set_threshold(YOUNG_OBJECTS, 10, 100)
