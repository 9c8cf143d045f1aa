"""Whether this release can run on what an earlier one has left on this machine."""

import contextlib
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from roost.agent.claims import journal
from roost.cli.doctor.findings import Finding, Findings
from roost.cli.doctor.machine import LocalMachine
from roost.common import bus
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.errors import Conflict
from roost.common.messaging import version_cap

_NEWER = "install the release that wrote it, or a later one"


def readiness(arguments: Sequence[str]) -> Findings:
    machine = LocalMachine(arguments)
    machine.check_configuration()
    machine.check_database(_schema)
    if (path := Path(machine.conf.state_path, "journal.sqlite")).exists():
        machine.findings.check("journal", lambda: _journal(path), _NEWER)
    machine.findings.check(
        "RPC",
        lambda: f"this release speaks {bus.VERSION}, and sends at most {version_cap(machine.conf)}",
        "set [upgrade_levels] roost to a version that this release speaks",
    )
    return machine.findings


def _schema(database: Database, findings: Findings) -> None:
    if findings.check("schema", lambda: f"version {schema.versions(database)[0]}", _NEWER):
        found, wanted = schema.versions(database)
        if found != wanted:
            advice = "back it up, stop schedulers and conductors, and run `roost db sync`"
            detail = f"it is {found or 'absent'}; this release needs {wanted}"
            findings[-1] = Finding("schema", "warning", detail, advice)


def _journal(path: Path) -> str:
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as file:
            [found] = file.execute("PRAGMA user_version").fetchone()
    except sqlite3.Error as error:
        raise Conflict(f"cannot read {path}: {error}") from None
    if found > journal.FORMAT:
        raise Conflict(f"{path} has format {found}; this release reads up to {journal.FORMAT}")
    return f"format {found}"
