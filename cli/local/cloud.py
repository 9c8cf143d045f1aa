"""All three services in one process, on SQLite and an in-process bus."""

import contextlib
import logging
import os
import re
import shlex
import socket
from collections.abc import Sequence
from pathlib import Path

from oslo_config import cfg

from roost.agent import service as agent
from roost.agent.drivers.simulated.driver import SimulatedDriver
from roost.agent.state_dir import lock_folder, state_folder
from roost.cli.local.database import url_in
from roost.common import config
from roost.common.bus import LocalBus
from roost.common.context import Role
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.errors import InvalidInput, NotAuthenticated, NotFound
from roost.common.http.tokens import Tokens
from roost.conductor import service as conductor
from roost.sched import service as scheduler

LOG = logging.getLogger(__name__)

OPTIONS = [*scheduler.OPTIONS, *conductor.OPTIONS, *agent.OPTIONS]
TOKEN_NAME = "roost-up"


def configure(state_dir: str | Path, fleet: str | Path | None, arguments: Sequence[str] = ()) -> cfg.ConfigOpts:
    """The configuration files' options, with all state kept in one folder."""
    conf = config.load(arguments, OPTIONS)
    folder = Path(state_dir).absolute()
    conf.set_override("state_path", str(folder).replace("$", "$$"))
    conf.set_override("connection", url_in(folder), "database")
    if fleet:
        if conf.agent.driver != "simulated":
            raise InvalidInput(f"--fleet is for the simulated driver, and [agent] driver is {conf.agent.driver}")
        config.register(conf, SimulatedDriver.options)
        conf.set_override("fleet", str(Path(fleet).absolute()).replace("$", "$$"), "agent")
    for section in ("conductor", "scheduler"):
        _avoid_taken_port(conf, section)
    return conf


class LocalCloud:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.bus = LocalBus()
        self.agent = agent.AgentService(conf, self.bus)
        self._database = Database(conf.database.connection)
        self.scheduler = scheduler.SchedulerService(conf, self.bus, self._database)
        self.conductor = conductor.ConductorService(conf, self.bus, self._database)
        self._env = state_folder(conf) / "env"
        self._lock = lock_folder(self._env.parent, "up")
        self._last_env = self._env.read_text() if self._env.exists() else ""
        self._env.unlink(missing_ok=True)
        self.token = ""

    def start(self) -> None:
        schema.sync(self._database)
        self.token = self._admin_token()
        self.scheduler.start()
        self.conductor.start()
        self.agent.start()
        self.agent.reported.wait()
        self.scheduler.core.loop.wait_for_reports()

    def write_env(self) -> None:
        """Write the `env` file. Its existence signals that the cloud is ready, so it is written aside and renamed."""
        settings = {
            "ROOST_URL": self.conductor.http.url,
            "ROOST_TOKEN": self.token,
            "ROOST_VIEW_URL": self.scheduler.http.url,
        }
        draft = self._env.with_suffix(".new")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.writelines(f"export {name}={shlex.quote(value)}\n" for name, value in settings.items())
        draft.rename(self._env)
        if self.agent.driver.conf.agent.driver == "simulated":
            LOG.warning("guests are only simulated: set [agent] driver to run real ones")
        LOG.info("serving %s; in another shell, run: . %s", self.conductor.http.url, shlex.quote(str(self._env)))

    def reload(self, conf: cfg.ConfigOpts) -> None:
        for service in (self.agent, self.scheduler, self.conductor):
            service.reload(conf)

    def stop(self) -> None:
        for service in (self.conductor, self.agent, self.scheduler):
            service.stop()
        self._lock.close()

    def _admin_token(self) -> str:
        """Reuse the last run's token if it is valid, so that shells that have sourced `env` keep working."""
        tokens = Tokens(self._database)
        with contextlib.suppress(NotAuthenticated):
            if last := re.search(r"ROOST_TOKEN=(\S+)", self._last_env):
                tokens.authenticate(last[1], "")
                return last[1]
        with contextlib.suppress(NotFound):
            tokens.revoke(TOKEN_NAME)
        return tokens.create(TOKEN_NAME, Role.ADMIN)


def _avoid_taken_port(conf: cfg.ConfigOpts, section: str) -> None:
    """If the default port is in use, bind to any free port. A configured port is never changed."""
    origin = conf.get_location("bind", section) if "bind" in conf[section] else None
    if origin is None or origin.location is not cfg.Locations.opt_default:
        return
    host, _, port = conf[section].bind.rpartition(":")
    try:
        socket.create_server((host, int(port))).close()
    except OSError:
        conf.set_override("bind", f"{host}:0", section)
