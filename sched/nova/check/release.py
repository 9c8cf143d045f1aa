"""Which release a Nova is, by the version that each of its services records."""

import contextlib
from collections.abc import Iterator

import sqlalchemy as sa

from roost.common.errors import RoostError
from roost.sched.nova.check.result import CheckResult
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.databases import SERVICE_VERSIONS

RELEASES = {67: "29 or 30", 68: "31", 69: "32", 70: "32", 71: "33", 72: "33", 73: "34", 74: "34"}
"""By service version."""

_SUPPORTED = "Roost supports Nova 29 (2024.1) to 34"


def check_release(nova: NovaConnections) -> Iterator[CheckResult]:
    """The newest service gives the release, since the control plane is upgraded first and dead services stay listed."""
    versions: set[tuple[str, int]] = set()
    table = SERVICE_VERSIONS
    query = sa.select(table.c.binary, table.c.version).where(table.c.deleted == 0, table.c.version > 0).distinct()
    for cell in nova.cells:
        with contextlib.suppress(RoostError), nova.cell(cell) as connection:  # `check_content` reports a failure
            versions.update(connection.execute(query).tuples())
    if not versions:
        yield CheckResult("release", "warning", "no service has recorded its version", f"{_SUPPORTED}.")
        return
    newest = max(version for _, version in versions)
    if newest not in RELEASES:
        age, behind = ("older", "Nova") if newest < min(RELEASES) else ("newer", "Roost")
        detail = f"this Nova is {age} (service version {newest}): {_SUPPORTED}"
        yield CheckResult("release", "failed", detail, f"Upgrade {behind} first.")
        return
    yield CheckResult("release", "ok", f"Nova {RELEASES[newest]}")
    oldest = min((version for name, version in versions if name == "nova-compute"), default=newest)
    if oldest not in RELEASES:
        yield CheckResult("release", "warning", f"a nova-compute is older (service version {oldest}): {_SUPPORTED}")
