"""roost-conductor: joins the workflows to the database, the bus and HTTP."""

import time

from oslo_config import cfg

from roost.common import bus, schema
from roost.common.clients import AgentClient, SchedulerClient
from roost.common.daemon import when_available
from roost.common.database import Database
from roost.common.http import HttpServer
from roost.common.options import Options
from roost.common.tokens import Tokens
from roost.conductor.api.app import create_app
from roost.conductor.audit import Auditor
from roost.conductor.core import Core
from roost.conductor.engine import Engine
from roost.conductor.flavors import Flavors
from roost.conductor.instances import Instances
from roost.conductor.runner import Runner
from roost.conductor.store import InstanceStore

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
        ]
    }
]


class ConductorService:
    def __init__(self, conf: cfg.ConfigOpts, via: bus.Bus, database: Database | None = None) -> None:
        self._bus = via
        self._host: str = conf.host
        self._database = database or Database(conf.database.connection)
        self.http = HttpServer(conf.conductor.bind, "[conductor] bind")
        timeout_s = conf.conductor.call_timeout
        scheduler = SchedulerClient(via, timeout_s)

        def agent(name: str) -> AgentClient:
            return AgentClient(via, timeout_s, name)

        store, flavors = InstanceStore(self._database, time.time), Flavors(self._database)
        self._runner = Runner(store, scheduler, agent, conf.scheduler.max_attempts)
        self._engine = Engine(self._runner)
        instances = Instances(store, flavors, scheduler, self._engine.push)
        self.core = Core(instances, flavors, Auditor(store, scheduler, agent), Tokens(self._database), scheduler)

    def start(self) -> None:
        when_available(lambda: schema.check(self._database))
        self.http.start(create_app(self.core))
        self._server = self._bus.serve(bus.CONDUCTOR, self._host, bus.Endpoint(self.core.instances))
        self._engine.start()

    def reload(self, conf: cfg.ConfigOpts) -> None:
        self._runner.max_attempts = conf.scheduler.max_attempts

    def stop(self) -> None:
        self.http.stop()
        self._server.stop()
        self._engine.stop()
        self._database.close()
