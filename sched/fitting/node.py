"""Fits one instance onto one node. The result is exact, and the agent claims it as it stands."""

from typing import NamedTuple

from roost.common.claims import Allocations, CellClaim
from roost.common.names import DISK_GB
from roost.sched.ask import Ask
from roost.sched.fitting.tree import Slot, TreeSearch
from roost.sched.hosts import HostState
from roost.sched.ledger.records import Provider


class Fit(NamedTuple):
    allocations: Allocations
    mappings: dict[str, list[str]]
    """The providers that serve each request group, by its suffix."""
    cells: tuple[CellClaim, ...] = ()
    emulator_cpus: tuple[int, ...] = ()


def fit(host: HostState, ask: Ask) -> Fit | str:
    """The fit, or else why there is none, in words that follow the node's name."""
    if simple := _on_root_alone(host, ask):
        return simple
    search = TreeSearch(host, ask.shape, lambda slot: _arrange(host, ask, slot), root_counts=True)
    for assignment in search:
        return Fit(*assignment)
    return search.obstacle


def _on_root_alone(host: HostState, ask: Ask) -> Fit | None:
    """The common case, without a search. It is also the first answer that the search would give."""
    shape, root = ask.shape, host.provider
    group = shape.groups[0]
    if len(shape.groups) > 1 or group.suffix or group.aggregates or group.in_tree or ask.request.move:
        return None
    for name, amount in group.resources.items():
        inventory = root.inventories.get(name)
        if not inventory or not inventory.allows(amount) or host.cache.free(root, name) < amount:
            return None
    for need in (group.traits, shape.root_traits):
        if need and not need.met_by(root.traits):
            return None
    return Fit({root.id: group.resources}, {"": [root.id]})


def _arrange(host: HostState, ask: Ask, slot: Slot) -> list[Provider]:
    """What the instance already holds, then the node itself, its fullest device, and its emptiest pool."""
    choices, move = slot.choices, ask.request.move
    if move and move.pool and DISK_GB in slot.amounts:
        choices = [provider for provider in choices if provider.id == move.pool]
    if len(choices) < 2:
        return choices

    def order(provider: Provider) -> tuple[bool, bool, bool, int]:
        held = any(provider.id in claim.allocations for claim in ask.held)
        shared = provider.root != host.id
        free = sum(host.cache.free(provider, name) for name in slot.amounts)
        return not held, provider.id != host.id, shared, -free if shared else free

    return sorted(choices, key=order)
