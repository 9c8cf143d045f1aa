"""The checks behind `roost doctor` and `roost upgrade check`. None of them changes anything."""

import contextlib
import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import oslo_messaging
from kombu.connection import Connection
from oslo_config import cfg

from roost.agent import journal
from roost.agent.service import AgentService
from roost.cli.api import Api
from roost.cli.embedded import OPTIONS
from roost.common import bus, config, schema, wire
from roost.common.clients import AgentClient, ConductorClient, SchedulerClient
from roost.common.context import Context
from roost.common.database import Database
from roost.common.errors import Conflict, RoostError, Unavailable
from roost.common.logs import without_passwords
from roost.common.messaging import OsloBus, version_cap
from roost.sched.policy import load_policy

PROBE_S = 5.0


class Finding(NamedTuple):
    check: str
    result: str
    """`ok`, `warning` or `failed`."""
    detail: str
    advice: str = ""


class _Findings(list[Finding]):
    def check(self, name: str, probe: Callable[[], str], advice: str) -> bool:
        try:
            self.append(Finding(name, "ok", probe()))
        except RoostError as error:
            self.append(Finding(name, "failed", error.message, advice))
        return self[-1].result == "ok"


def examine(arguments: Sequence[str]) -> list[Finding]:
    findings = _Findings()
    if not arguments and "ROOST_URL" in os.environ:
        advice = "start roost-conductor and roost-scheduler, and check ROOST_URL and ROOST_TOKEN"
        if findings.check("conductor and scheduler", lambda: _answers(Api().get("nodes", limit=1)), advice):
            findings.check("agents", lambda: _agents(Api().get_all("nodes")), _AGENT_ADVICE)
        return findings
    conf = _load(arguments, findings)
    if conf.database.connection:
        with contextlib.closing(Database(conf.database.connection)) as database:
            if _reach(database, findings):
                findings.check("schema", lambda: _current(database), "run `roost db sync` with the newest release")
    via = OsloBus(conf)
    advice = "start RabbitMQ, and check the host, user, password and virtual host in [DEFAULT] transport_url"
    if findings.check("broker", lambda: _broker(conf), advice):
        _daemons(via, findings)
    if _is_set(conf, "driver", "agent"):
        findings.check("driver", lambda: _driver(conf, via), "mend it as the detail says; see docs/drivers.md")
    return findings


def readiness(arguments: Sequence[str]) -> list[Finding]:
    findings = _Findings()
    conf = _load(arguments, findings)
    if conf.database.connection:
        with contextlib.closing(Database(conf.database.connection)) as database:
            if _reach(database, findings) and findings.check("schema", lambda: _known(database), _NEWER):
                found, wanted = schema.versions(database)
                if found != wanted:
                    advice = "back it up, stop schedulers and conductors, and run `roost db sync`"
                    findings[-1] = Finding("schema", "warning", f"it is {found}; this release needs {wanted}", advice)
    if (path := Path(conf.state_path, "journal.sqlite")).exists():
        findings.check("journal", lambda: _journal(path), _NEWER)
    findings.check("RPC", lambda: _pin(conf), "set [upgrade_levels] roost to a version that this release speaks")
    return findings


_NEWER = "install the release that wrote it, or a later one"
_AGENT_ADVICE = "start roost-agent there and read its log; if the machine is gone, `roost node fence` and `evacuate`"


def _load(arguments: Sequence[str], findings: _Findings) -> cfg.ConfigOpts:
    logging.getLogger().addHandler(logging.NullHandler())  # each fault is reported once, as a finding
    conf = config.load(arguments, OPTIONS, search=True)

    def valid() -> str:
        load_policy(conf)
        return ", ".join(conf.config_file) or "no file; all defaults"

    findings.check("configuration", valid, "correct that option; etc/roost.conf.sample describes each")
    findings += [Finding("configuration", "warning", text, "correct or remove it") for text in config.warnings(conf)]
    return conf


def _is_set(conf: cfg.ConfigOpts, option: str, section: str) -> bool:
    origin = conf.get_location(option, section)
    return origin is not None and origin.location is not cfg.Locations.opt_default


def _answers(_: object) -> str:
    return "answers"


def _reach(database: Database, findings: _Findings) -> bool:
    def probe() -> str:
        database.check()
        return f"{database.engine.dialect.name} answers"

    return findings.check("database", probe, "start the server, create the database, and check [database] connection")


def _current(database: Database) -> str:
    schema.check(database)
    return _known(database)


def _known(database: Database) -> str:
    return f"version {schema.versions(database)[0]}"


def _broker(conf: cfg.ConfigOpts) -> str:
    """A connection of its own, since oslo.messaging retries without end and does not say why."""
    url, rabbit = oslo_messaging.TransportURL.parse(conf), getattr(conf, "oslo_messaging_rabbit", None)
    if not url.hosts or rabbit is None:
        raise Conflict("[DEFAULT] transport_url names no broker")
    files = {"ca_certs": rabbit.ssl_ca_file, "certfile": rabbit.ssl_cert_file, "keyfile": rabbit.ssl_key_file}
    tls = rabbit.ssl and ({key: path for key, path in files.items() if path} or True)
    connect: Callable[..., Any] = Connection
    for host in url.hosts:
        settings = {"port": host.port or 5672, "ssl": tls, "connect_timeout": PROBE_S}
        try:
            with connect(host.hostname, host.username, host.password, url.virtual_host or "/", **settings) as link:
                link.connect()
        except Exception as error:
            raise Unavailable(f"{host.hostname}:{settings['port']}: {without_passwords(error)}") from None
    return "answers"


def _daemons(via: bus.Bus, findings: _Findings) -> None:
    scheduler, conductor = SchedulerClient(via, PROBE_S), ConductorClient(via, PROBE_S)

    def agents() -> str:
        nodes = page = scheduler.get_nodes(Context())
        while page := page and scheduler.get_nodes(Context(), page[-1].id):
            nodes = nodes + page
        verdict = _agents(wire.plain(nodes))
        for name in sorted({node.agent for node in nodes if node.agent and node.state != "fenced"})[:50]:
            AgentClient(via, PROBE_S, name).execute_orders(Context(), [])
        return verdict

    advice = "start roost-{} on the same virtual host, and read its log"
    findings.check("conductor", lambda: _answers(conductor.get_instances(Context(), [])), advice.format("conductor"))
    if findings.check("scheduler", lambda: _answers(scheduler.locate_nodes(Context(), [])), advice.format("scheduler")):
        findings.check("agents", agents, _AGENT_ADVICE)


def _agents(nodes: Sequence[dict[str, Any]]) -> str:
    if not nodes:
        raise Conflict("no agent has registered a node")
    if down := [node for node in nodes if node["state"] == "down"]:
        first = down[0]
        raise Unavailable(f"{len(down)} nodes are down; {first['name']}, of agent {first['agent']}, {first['reason']}")
    return ", ".join(f"{count} nodes {state}" for state, count in Counter(node["state"] for node in nodes).items())


def _driver(conf: cfg.ConfigOpts, via: bus.Bus) -> str:
    with contextlib.closing(AgentService(conf, via).driver) as driver:
        if conf.agent.driver == "simulated":
            return "simulated: its guests are not real"
        return f"{conf.agent.driver} answers, and has {len(driver.guests())} guests"


def _journal(path: Path) -> str:
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as file:
            [found] = file.execute("PRAGMA user_version").fetchone()
    except sqlite3.Error as error:
        raise Conflict(f"cannot read {path}: {error}") from None
    if found > journal.FORMAT:
        raise Conflict(f"{path} has format {found}; this release reads up to {journal.FORMAT}")
    return f"format {found}"


def _pin(conf: cfg.ConfigOpts) -> str:
    return f"this release speaks {bus.VERSION}, and sends at most {version_cap(conf)}"
