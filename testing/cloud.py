"""The real services on threads of the test's own process."""

import json
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from oslo_config import cfg

from roost.agent.service import AgentService
from roost.cli.local.cloud import OPTIONS
from roost.cli.local.database import url_in
from roost.common import config, wire
from roost.common.bus import Bus, LocalBus
from roost.common.clients import ConductorClient, SchedulerClient
from roost.common.context import Context, Role
from roost.common.daemon.shell import Service
from roost.common.daemon.threads import spawn
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.http.tokens import Tokens
from roost.common.instances import Build, Difference, InstanceView
from roost.common.messaging import OsloBus
from roost.conductor.service import ConductorService
from roost.sched.service import SchedulerService

T = TypeVar("T")
S = TypeVar("S", bound=Service)

Settings = Mapping[str, Mapping[str, object]]
"""Options by section, as in a configuration file."""
FleetSource = Mapping[str, Any] | str | Path
"""A fleet as data, or the path of its file."""


def wait_until(condition: Callable[[], T | None], timeout_s: float = 60.0) -> T:
    """The first true value that `condition` gives. Raises `TimeoutError` if there is none in time."""
    end = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > end:
            raise TimeoutError(f"still not so after {timeout_s:g} s")
        time.sleep(0.01)
    return value


class Cloud:
    """A context manager that runs a scheduler, a conductor and, given a fleet, an agent named `agent`.

    `transport` is a URL for oslo.messaging, or `local` for direct calls, which are much quicker than `fake:/`.
    `database` is a URL; by default it is a SQLite file in `folder`.
    """

    def __init__(
        self,
        folder: str | Path,
        fleet: FleetSource | None = None,
        settings: Settings | None = None,
        *,
        transport: str = "fake:/",
        database: str | None = None,
    ) -> None:
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.services: dict[str, Service] = {}
        self._fleet = fleet
        shared = {
            "DEFAULT": {"control_exchange": f"roost-{uuid.uuid4()}"},
            "database": {"connection": database or url_in(self.folder)},
            "conductor": {"bind": "127.0.0.1:0"},
            "scheduler": {"bind": "127.0.0.1:0"},
        }
        self._settings = [shared, settings or {}]
        self.conf = self._configure("client")
        self.bus: Bus = LocalBus() if transport == "local" else OsloBus(self.conf, transport)
        self.database = Database(self.conf.database.connection)
        self.scheduler = SchedulerClient(self.bus)
        self.conductor = ConductorClient(self.bus)

    def __enter__(self) -> Self:
        try:
            schema.sync(self.database)
            self.token = Tokens(self.database).create(f"test-{uuid.uuid4()}", Role.ADMIN)
            self.start_scheduler()
            self.start_conductor()
            if self._fleet is not None:
                self.start_agent(self._fleet)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # Schedulers go last, so that nothing is left waiting for one. The fake transport takes a second
        # to stop each server, so the rest go together.
        self.stop(*(name for name, service in self.services.items() if not _is_scheduler(service)))
        self.stop(*self.services)
        self.bus.close()
        self.database.close()

    @property
    def url(self) -> str:
        """The URL of the conductor's HTTP API."""
        return self._one(ConductorService).http.url

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that the `roost` command needs."""
        view = {"ROOST_VIEW_URL": self.view_url} if any(map(_is_scheduler, self.services.values())) else {}
        return {"ROOST_URL": self.url, "ROOST_TOKEN": self.token, **view}

    @property
    def view_url(self) -> str:
        """The URL of the scheduler's Resource View API."""
        return self._one(SchedulerService).http.url

    def start_scheduler(self, name: str = "scheduler", settings: Settings | None = None) -> SchedulerService:
        return self._start(name, SchedulerService(self._configure(name, settings), self.bus))

    def start_conductor(self, name: str = "conductor", settings: Settings | None = None) -> ConductorService:
        return self._start(name, ConductorService(self._configure(name, settings), self.bus))

    def start_agent(
        self, fleet: FleetSource | None = None, name: str = "agent", settings: Settings | None = None
    ) -> AgentService:
        """Start an agent, and return once its nodes have reported. With no fleet, its node is this machine.

        Its state is in a folder named after it, so an agent that is started again finds its journal and guests.
        """
        agent = self._start(name, AgentService(self._configure(name, settings, fleet), self.bus))
        wait_until(agent.reported.is_set)
        served = agent.agent.tracker.nodes

        def has_heartbeats(scheduler: SchedulerService) -> bool:
            return scheduler.core.loop.read(
                Context(), lambda cache: all(key in cache.heartbeats for key in list(served))
            )

        wait_until(lambda: has_heartbeats(self._one(SchedulerService)))
        return agent

    def reload(self, name: str, settings: Settings | None = None, fleet: FleetSource | None = None) -> None:
        """Reload a service's configuration, as SIGHUP does."""
        self.services[name].reload(self._configure(name, settings, fleet))

    def stop(self, *names: str) -> None:
        for thread in [spawn(self.services.pop(name).stop) for name in names]:
            thread.join()

    def build(self, name: str, resources: Mapping[str, int] | None = None, **fields: Any) -> InstanceView:
        """Build one instance, and wait for the outcome. `fields` are those of `Build`."""
        request = wire.parse({"name": name, "resources": resources or {}, **fields}, Build, "the build")
        [instance] = self.conductor.build_instances(Context(), request)
        return self.settled(instance.id)

    def instance(self, name: str) -> InstanceView | None:
        return next(iter(self.conductor.get_instances(Context(), [name])), None)

    def settled(self, name: str) -> InstanceView:
        """Wait until no operation on the instance is in progress."""
        return wait_until(lambda: found if (found := self.instance(name)) and not found.state.busy else None)

    def delete(self, name: str) -> None:
        """Delete an instance, and wait until it is gone."""
        key = self.conductor.delete_instance(Context(), name).id
        wait_until(lambda: self.instance(key) is None)

    def used(self, node: str) -> dict[str, int]:
        """A node's non-zero usage in the ledger, by resource class."""
        return {name: amount for name, amount in self.scheduler.get_node(Context(), node).used.items() if amount}

    def audit(self) -> list[Difference]:
        return self._one(ConductorService).core.auditor.audit(Context()).differences

    def _start(self, name: str, service: S) -> S:
        if name in self.services:
            raise ValueError(f"{name} is running: stop it first, or choose another name")
        service.start()
        self.services[name] = service
        return service

    def _one(self, kind: type[S]) -> S:
        for service in self.services.values():
            if isinstance(service, kind):
                return service
        raise LookupError(f"no {kind.__name__} is running in this cloud")

    def _configure(
        self, name: str, settings: Settings | None = None, fleet: FleetSource | None = None
    ) -> cfg.ConfigOpts:
        own: dict[str, dict[str, object]] = {"DEFAULT": {"host": name, "state_path": self.folder / name}}
        if isinstance(fleet, Mapping):
            path = self.folder / f"{name}.yaml"
            path.write_text(json.dumps(fleet, ensure_ascii=False), encoding="utf-8")
            fleet = path
        if fleet:
            own["agent"] = {"fleet": Path(fleet).absolute()}
        merged: dict[str, dict[str, object]] = {}
        for layer in (own, *self._settings, settings or {}):
            for section, options in layer.items():
                merged.setdefault(section, {}).update(options)
        return config.load(["--config-file", str(write_config(self.folder / f"{name}.conf", merged))], OPTIONS)


def _is_scheduler(service: Service) -> bool:
    return isinstance(service, SchedulerService)


def write_config(path: Path, settings: Settings) -> Path:
    """A list is written as one line for each value. A `Path` is taken literally, even if it has a dollar sign."""
    lines = []
    for section, options in settings.items():
        lines.append(f"[{section}]")
        for key, value in options.items():
            lines += [f"{key} = {_literal(each)}" for each in (value if isinstance(value, list) else [value])]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def _literal(value: object) -> object:
    return str(value).replace("$", "$$") if isinstance(value, Path) else value
