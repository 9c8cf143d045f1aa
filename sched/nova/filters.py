"""The rules that only Nova's requests have: Nova cells, and the hosts that a request forces or ignores."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from roost.sched.filters.base import Filter, Rule, always
from roost.sched.ledger.hosts import Hosts, Mask
from roost.sched.nova.computes import fact, in_cell
from roost.sched.nova.objects import RequestSpec
from roost.sched.nova.sync import NovaSync
from roost.sched.request import Ask


class Destinations(Filter):
    """Built anew for each request."""

    def __init__(self, spec: RequestSpec, sync: NovaSync) -> None:
        self.name = type(self).__name__
        self._spec = spec
        self._cells = sync.api_db.cells
        self._down = sync.cells_down()

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        return [*self._of_cells(hosts, alive), *self._of_names(hosts)]

    def _of_cells(self, hosts: Hosts, alive: Mask) -> Iterator[Rule]:
        destination = self._spec.requested_destination
        if destination.cell.uuid and not destination.allow_cross_cell_move:
            # A disabled Nova cell takes no new instances, but its instances may still move within it.
            yield Rule("own cell", in_cell(hosts, destination.cell.uuid), lambda host: "is in another cell")
        elif not self._spec.is_rebuild:
            enabled = _in_any(hosts, [key for key, cell in self._cells.items() if not cell.disabled])
            if (alive & ~enabled).any():
                yield Rule("cell enabled", enabled, lambda host: "is in a cell that is disabled", always)
        if self._down:
            yield Rule("cell up", ~_in_any(hosts, self._down), lambda host: "is in a cell that does not answer", always)

    def _of_names(self, hosts: Hosts) -> Iterator[Rule]:
        spec, destination = self._spec, self._spec.requested_destination
        for what, names in (
            ("host", spec.force_hosts),
            ("nodename", spec.force_nodes),
            ("host", destination.host and [destination.host]),
            ("nodename", destination.node and [destination.node]),
        ):
            if names:
                yield Rule(f"requested {what}", named(hosts, what, names), lambda host: "is not the one requested")
        if spec.ignore_hosts:
            yield Rule("ignored hosts", ~named(hosts, "host", spec.ignore_hosts), lambda host: "is ignored", always)


def named(hosts: Hosts, what: str, names: Collection[str]) -> Mask:
    """The nodes whose `host` or `nodename` is one of these names, ignoring case."""
    hashes = hosts.column(("Nova's", what), lambda host: hash(fact(host, what).lower()), np.int64)
    return np.isin(hashes, [hash(name.lower()) for name in names if name])


def _in_any(hosts: Hosts, cells: Collection[str]) -> Mask:
    mask = np.zeros(hosts.size, np.bool_)
    for cell in cells:
        mask |= in_cell(hosts, cell)
    return mask
