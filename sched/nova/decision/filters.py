"""The rules that only Nova's requests have: Nova cells, named hosts, network segments and older hosts' TPMs."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

import numpy as np

from roost.sched.filters.base import Filter, Rule, always, unaffected, unlimited
from roost.sched.filters.implied_traits import ImpliedTraits
from roost.sched.filters.pool_masks import with_trait
from roost.sched.filters.traits import required_nearby
from roost.sched.ledger.hosts import Hosts, Mask
from roost.sched.nova.db.computes import fact, in_cell, mapped_nodes
from roost.sched.nova.db.state import NovaState
from roost.sched.nova.decision.translation import OWNER, TPM_MODELS, NovaRequest
from roost.sched.request import Ask

REQUESTED = {"host": "requested host", "nodename": "requested nodename"}
IGNORED = "ignored hosts"
MAPPED = "host mapped"
OWN_CELL = "own cell"
CELL_ENABLED = "cell enabled"
CELL_UP = "cell up"
SEGMENT = "network segment"

_USERS_SECRET = "COMPUTE_SECURITY_TPM_SECRET_SECURITY_USER"
_TPM_SECRETS = frozenset(f"COMPUTE_SECURITY_TPM_SECRET_SECURITY_{way}" for way in ("USER", "HOST", "DEPLOYMENT"))
_SIGNS_OF_NEWER = {_USERS_SECRET: _TPM_SECRETS | {OWNER}, **dict.fromkeys(TPM_MODELS, TPM_MODELS | {OWNER})}
"""For a trait that older hosts do not report, the traits that show that a host is not one of those."""


class Destinations(Filter):
    """Built anew for each request."""

    def __init__(self, call: NovaRequest, state: NovaState) -> None:
        self.name = type(self).__name__
        self._spec, self._segments = call.spec, call.segments
        self._cells = state.api_db.cells
        self._down = state.cells_down()

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        return [*self._of_names(hosts), *self._of_cells(hosts, alive), *self._of_segments(hosts)]

    def _of_segments(self, hosts: Hosts) -> Iterator[Rule]:
        for segments in self._segments.values():
            reached = hosts.memo(("on segments", segments), partial(_on_segments, hosts, segments))
            yield Rule(SEGMENT, reached, lambda host: "is on no segment of a routed network that it needs")

    def _of_cells(self, hosts: Hosts, alive: Mask) -> Iterator[Rule]:
        if (alive & ~(mapped := mapped_nodes(hosts))).any():
            yield _transient_rule(MAPPED, mapped, "is mapped to no cell")
        destination = self._spec.requested_destination
        if destination.cell.uuid and not destination.allow_cross_cell_move:
            # A disabled Nova cell takes no new instances, but its instances may still move within it.
            yield Rule(OWN_CELL, in_cell(hosts, destination.cell.uuid), lambda host: "is in another cell")
        elif not self._spec.is_rebuild:
            enabled = _in_any(hosts, [key for key, cell in self._cells.items() if not cell.disabled])
            if (alive & ~enabled).any():
                yield _transient_rule(CELL_ENABLED, enabled, "is in a cell that is disabled")
        if self._down:
            yield _transient_rule(CELL_UP, ~_in_any(hosts, self._down), "is in a cell that does not answer")

    def _of_names(self, hosts: Hosts) -> Iterator[Rule]:
        spec, destination = self._spec, self._spec.requested_destination
        for what, names in (
            ("host", spec.force_hosts),
            ("nodename", spec.force_nodes),
            ("host", destination.host and [destination.host]),
            ("nodename", destination.node and [destination.node]),
        ):
            if names:
                passes = named(hosts, what, names)
                yield Rule(REQUESTED[what], passes, lambda host: "is not the one requested", by_name=True)
        if spec.ignore_hosts:
            yield Rule(IGNORED, ~named(hosts, "host", spec.ignore_hosts), lambda host: "is ignored", by_name=True)


class TpmTraits(Filter):
    """`ImpliedTraits` for a guest with a TPM.

    Before Nova 30 a host reported no TPM model, and before Nova 33 no way to keep the TPM's secret. A host that reports
    none of a kind is taken to have the model that is wanted, and the way that was then the only one, unless its
    traits show that it is newer.
    """

    always_at = ImpliedTraits.always_at

    def __init__(self, implied: ImpliedTraits) -> None:
        self.name = implied.name
        self._implied = implied

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterator[Rule]:
        model = ask.shape.specs.get("hw:tpm_model") or ask.request.image_properties.get("hw_tpm_model") or "tpm-tis"
        for trait in sorted({*self._implied.traits_of(ask), f"COMPUTE_SECURITY_TPM_{str(model)[4:].upper()}"}):
            rule = required_nearby(hosts, frozenset([trait]))
            if signs := _SIGNS_OF_NEWER.get(trait):
                rule.passes = rule.passes | ~with_trait(hosts, signs)
            yield rule


def _transient_rule(name: str, passes: Mask, why: str) -> Rule:
    """A rule about a temporary state, such as a disabled cell, which placing instances does not change."""
    return Rule(name, passes, lambda host: why, always, room=unlimited, still_passes=unaffected)


def _on_segments(hosts: Hosts, segments: Collection[str]) -> Mask:
    """Neutron makes a provider for each segment, and puts it in an aggregate with the segment's hosts."""
    cache = hosts.cache
    aggregates = {each for key in segments if key in cache.providers for each in cache.providers[key].aggregates}
    return hosts.mask_of([member for key in aggregates for member in cache.in_aggregate.get(key, ())])


def named(hosts: Hosts, what: str, names: Collection[str]) -> Mask:
    """The nodes whose `host` or `nodename` is one of these names, ignoring case."""
    hashes = hosts.column(("Nova's", what), lambda host: hash(fact(host, what).lower()), np.int64)
    return np.isin(hashes, [hash(name.lower()) for name in names if name])


def _in_any(hosts: Hosts, cells: Collection[str]) -> Mask:
    mask = np.zeros(hosts.size, np.bool_)
    for cell in cells:
        mask |= in_cell(hosts, cell)
    return mask
