"""Nova's hosts as they were at one read, for work outside a running scheduler."""

import time
from typing import NamedTuple

from roost.common.errors import RoostError
from roost.sched.nova.db.api_reader import EMPTY, ApiDbContent, read_api_db
from roost.sched.nova.db.cell_reader import FORCED_DOWN, CellReader
from roost.sched.nova.db.computes import UNMAPPED, Compute, ServiceStatus
from roost.sched.nova.db.connections import NovaConnections


class HostChanges(NamedTuple):
    api_db: ApiDbContent
    computes: dict[str, tuple[Compute, ServiceStatus] | None]
    """The compute nodes that have changed since the last read. None stands for one that is gone."""
    failures: dict[str, str]
    """Why a cell could not be read."""


class NovaSnapshot:
    """A `NovaState`. It changes only in `apply`, so it can lag behind `read`."""

    def __init__(self, nova: NovaConnections) -> None:
        self.conf = nova.conf
        self.api_db = self._last = EMPTY
        self.computes: dict[str, tuple[Compute, ServiceStatus]] = {}
        self.failures: dict[str, str] = {}
        self._nova = nova
        self._readers: dict[str, CellReader] = {}

    def cells_down(self) -> list[str]:
        return list(self.failures)

    def compute(self, cell: str, node: str) -> Compute | None:
        return self.computes[node][0] if node in self.computes else None

    def is_down(self, node: str) -> bool:
        status = self.computes[node][1] if node in self.computes else FORCED_DOWN
        return status.silent_since is not None or status is FORCED_DOWN

    def read(self) -> HostChanges:
        nova = self._nova
        with nova.api() as connection:
            api_db = read_api_db(connection, self._last)
        nova.find_cells()
        changes = HostChanges(api_db, {}, {})
        moved = {host for host, _ in api_db.hosts.items() ^ self._last.hosts.items()}
        for key in nova.with_hosts:
            reader = self._readers.setdefault(key, CellReader(key))
            try:
                with nova.cell(key) as connection:
                    reader.read(connection, time.time(), self.conf.service_down_time)
            except RoostError as error:
                changes.failures[key] = error.message
            for node in reader.stale.union(*map(reader.nodes_of, moved)):
                if found := reader.computes.get(node):
                    status = reader.status(found.host) if found.host in api_db.hosts else UNMAPPED
                    changes.computes[node] = found, status
                else:
                    changes.computes[node] = None
            reader.stale.clear()
        self._last = api_db
        return changes

    def apply(self, changes: HostChanges) -> None:
        self.api_db, self.failures = changes.api_db, changes.failures
        for key, found in changes.computes.items():
            if found:
                self.computes[key] = found
            else:
                self.computes.pop(key, None)
