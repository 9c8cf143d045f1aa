"""Fits one instance onto one node. The result is exact, and the agent claims it unchanged."""

from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from roost.common.claims import Allocations, CellClaim, Claim
from roost.common.hardware.cpus import lacks_shared_cpus
from roost.common.hardware.numa import ORDINARY
from roost.common.names import DISK_GB, PCPU
from roost.common.shape import Affinity, Layout, Pages
from roost.sched.fitting.device_affinity import affinity_of, free_devices, is_device, within_reach
from roost.sched.fitting.holds import beside_holds, held_on
from roost.sched.fitting.numa import NumaPlacement, cell_combinations, place_in_cells, why_no_cells_fit
from roost.sched.fitting.numa_free import FreeCell, cell_needs_of, free_cells_of, free_ordinary_mb
from roost.sched.fitting.pools import emptiest_pools
from roost.sched.fitting.slots import Slot
from roost.sched.fitting.tree import STEPS, Arrange, ProviderTree, TreeSearch, assign_to_root
from roost.sched.fitting.usable import kept_by, why_held_back
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import Provider
from roost.sched.request import Ask

_FEW_POOLS = 8
_CHECKS_PER_STEP = 8
"""This many checks of whether a provider suits a slot cost one step of the budget."""
_STEPS_PER_CELL = 10
"""What each NUMA cell of a failed combination costs."""


class Fit(NamedTuple):
    allocations: Allocations
    mappings: dict[str, list[str]]
    """The providers that serve each request group, by its suffix."""
    cells: tuple[CellClaim, ...] = ()
    emulator_cpus: tuple[int, ...] = ()


def fit(host: HostState, ask: Ask) -> Fit | str:
    """The fit, or else the reason that there is none, worded to follow the node's name."""
    withheld = host.withheld
    if withheld is None:
        return _fit(host, ask, _on_root_alone(host, ask))
    found, cause = _fit(host, ask, None), why_held_back(host, ask.shape)
    if isinstance(found, str):
        return f"{found} and {cause}" if cause else found
    # An instance may keep its amounts past any limit, but its new guest still needs a CPU that nobody is pinned to.
    if withheld.vcpus and lacks_shared_cpus(
        Claim("", "", host.id, found.allocations, cells=found.cells), withheld.cells
    ):
        return cause or found
    return found


def _fit(host: HostState, ask: Ask, on_root: Fit | None) -> Fit | str:
    arrange = partial(_arrange, host, ask)
    found = on_root or _on_emptiest_pools(host, ask, arrange) or _search(ProviderTree.of(host, ask), ask, arrange)
    if isinstance(found, str):
        why = _why_disk_cannot_stay(host, ask) or found
        return f"{why}, and holds room for a request that waits" if held_on(host, ask) else why
    return _in_cells(host, ask, ask.shape.numa, found) if ask.shape.numa else found


def _why_disk_cannot_stay(host: HostState, ask: Ask) -> str:
    """Why the disk does not fit on the provider where it must stay, whatever other providers have free; or ""."""
    move, wanted = ask.request.move, ask.shape.totals.get(DISK_GB, 0)
    keeper = host.cache.providers.get(move.pool) if move and move.pool and wanted else None
    if keeper is None or (short := wanted - host.cache.free(keeper, DISK_GB)) <= 0:
        return ""
    where = "of its own" if keeper.root == host.id else f"in pool {keeper.name}"
    return f"is short of {short} {DISK_GB} {where}, where the disk must stay"


def _search(tree: ProviderTree, ask: Ask, arrange: Arrange, most: int = STEPS) -> Fit | str:
    """The request's budget is charged for backtracking, and for all steps of a search that fails."""
    budget = ask.budget
    search = TreeSearch(tree, ask.shape, arrange, root_counts=True)
    search.steps = allowed = search.size + max(0, min(most, budget.steps))
    assignment = next(iter(search), None)
    used = allowed - search.steps
    if assignment:
        budget.steps -= max(0, used - search.size)
        return Fit(assignment.allocations, assignment.mappings)
    budget.steps -= used + search.size // _CHECKS_PER_STEP
    budget.cut_short += search.ran_out
    return search.obstacle


def _on_emptiest_pools(host: HostState, ask: Ask, arrange: Arrange) -> Fit | None:
    """Fast path among many pools. A search of them all would try the emptiest first, and so give the same answer."""
    groups = ask.shape.groups
    if len(host.cache.pools) <= _FEW_POOLS or len(groups) > 1 or groups[0].suffix or ask.held or ask.request.move:
        return None
    found = _search(ProviderTree.of(host, ask, emptiest_pools(host, ask.shape.totals)), ask, arrange)
    return None if isinstance(found, str) else found


def _in_cells(host: HostState, ask: Ask, layout: Layout, anywhere: Fit) -> Fit | str:
    """Add NUMA cells to `anywhere`, a fit that ignores them. Its providers are chosen again only if it has devices."""
    wants_devices = any(is_device(host, host.cache.providers[key]) for key in anywhere.allocations)
    free_cells = _ordered_cells(host, ask, layout, wants_devices)
    held = [claim for claim in ask.held if claim.node == host.id]
    obstacle, budget = "", ask.budget
    give_up_at, cut_short = max(0, budget.steps - STEPS), budget.cut_short
    # Try every set of cells with local devices only, before any set with the remote devices that the policy allows.
    for strict in (True, False) if wants_devices else (True,):
        for chosen in cell_combinations(layout, free_cells):
            found: Fit | str = anywhere
            if wants_devices:
                arrange = partial(_arrange_near, host, ask, {free_cell.cell.id for free_cell in chosen}, strict)
                found = _search(ProviderTree.of(host, ask), ask, arrange, budget.steps - give_up_at)
            if isinstance(found, str):
                obstacle = "has too few free devices near the NUMA cells that have room"
            elif isinstance(placed := _with_numa(host, ask, layout, found, place_in_cells(layout, chosen, held)), str):
                obstacle = placed
            else:
                return placed
            budget.steps -= _STEPS_PER_CELL * len(chosen)
            if budget.steps <= give_up_at or budget.cut_short > cut_short:
                budget.cut_short = cut_short + 1
                return "has too many combinations of NUMA cells and devices to search"
    return obstacle or why_no_cells_fit(layout, free_cells)


def _ordered_cells(host: HostState, ask: Ask, layout: Layout, wants_devices: bool) -> list[FreeCell]:
    """The node's NUMA cells, best first.

    Cells that the instance already uses come first; then those with the most free devices if it wants any, or else the
    fewest; then the emptiest, or the fullest if the layout packs.
    """
    held = {cell.cell for claim in ask.held if claim.node == host.id for cell in claim.cells}
    devices = free_devices(host) if len(host.tree) > 1 else []
    if wants_devices:
        devices = [device for device in devices if not ask.shape.totals.keys().isdisjoint(device.inventories)]
    near = Counter(device.cell for device in devices)
    measures = [measure for measure, _ in cell_needs_of(layout)[0].amounts]
    sign = 1 if layout.packs else -1

    def order(free_cell: FreeCell) -> tuple[object, ...]:
        count = near[free_cell.cell.id]
        return (
            free_cell.cell.id not in held,
            -count if wants_devices else count,
            [sign * m.of(free_cell) for m in measures],
        )

    return sorted(free_cells_of(host, ask.held), key=order)


def _with_numa(host: HostState, ask: Ask, layout: Layout, found: Fit, placement: NumaPlacement) -> Fit | str:
    """Add the NUMA placement to a fit. Sibling threads kept idle are charged as PCPU: no other guest can use them."""
    allocations = found.allocations
    idle = sum(len(cell.idle_cpus) for cell in placement.cells)
    if idle and (giver := next((key for key, amounts in allocations.items() if PCPU in amounts), None)):
        provider = host.cache.providers[giver]
        amount = allocations[provider.id][PCPU] + idle
        allowed = provider.inventories[PCPU].allows(amount) or amount <= kept_by(ask).get(provider.id, {}).get(PCPU, 0)
        if amount > host.cache.free(provider, PCPU) or not allowed:
            return f"cannot give {amount} PCPU, which includes the threads that are kept empty"
        allocations = allocations | {provider.id: allocations[provider.id] | {PCPU: amount}}
    if layout.pages is Pages.ANY:
        ordinary_mb = sum(cell.memory_mb for cell in placement.cells if cell.page_size_kb == ORDINARY)
        if ordinary_mb > max(0, free_ordinary_mb(host)):
            return f"has no room for {ordinary_mb} MiB, in huge pages or outside them"
    return Fit(allocations, found.mappings, *placement)


def _on_root_alone(host: HostState, ask: Ask) -> Fit | None:
    """Fast path: the root provider serves the whole request. `TreeSearch` would give the same answer first."""
    if len(ask.shape.groups) > 1 or ask.shape.groups[0].suffix or ask.request.move:
        return None
    root, cache = host.provider, host.cache
    free = beside_holds(host, ask, cache.free) if cache.holds else cache.free
    found = assign_to_root(ProviderTree(root, (root,), cache.providers, free), ask.shape)
    return Fit(*found) if found else None


def _arrange(host: HostState, ask: Ask, slot: Slot) -> list[Provider]:
    """Order a slot's providers: those the instance already uses, the root, the fullest device, the emptiest pool."""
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


def _arrange_near(host: HostState, ask: Ask, cells: Collection[int], strict: bool, slot: Slot) -> list[Provider]:
    affinity = Affinity.REQUIRED if strict else affinity_of(ask.shape, slot.group)
    choices = [provider for provider in _arrange(host, ask, slot) if within_reach(host, provider, cells, affinity)]
    return sorted(choices, key=lambda provider: not within_reach(host, provider, cells, Affinity.REQUIRED))
