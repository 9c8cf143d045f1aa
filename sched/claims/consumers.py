"""Writes Resource View allocations. Such a consumer is a claim with no agent, so it never lapses."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from roost.common.claims import Allocations, Claim
from roost.common.errors import Conflict, InvalidInput
from roost.common.resources import Writer
from roost.sched.claims.lifecycle import ClaimEvent, admit
from roost.sched.fitting.usable import usable_on
from roost.sched.fleet.providers import check_classes, store_next_generation
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import ClaimRecord

CONCURRENT_UPDATE = "placement.concurrent_update"
"""Placement's error code for a generation that is out of date."""
NOBODY = "00000000-0000-0000-0000-000000000000"
"""Stands for a project or a user that was not given."""


class AllocationWrite(NamedTuple):
    """The complete new allocations of one consumer. With no allocations, the consumer is deleted."""

    allocations: Allocations
    project: str = NOBODY
    user: str = NOBODY
    generation: int | UnsetType | None = UNSET
    """The generation that the caller saw: None for no consumer, and `UNSET` to write regardless."""
    consumer_type: str = ""
    """If empty, the consumer keeps its type."""


def set_allocations(
    cache: Cache, consumers: Mapping[str, AllocationWrite], now: float, *, reshaping: bool = False
) -> None:
    """Replace each consumer's allocations. A change that adds nothing is allowed even past capacity or units.

    A caller that is `reshaping` states the units in the same request, so as in Placement, they bind every amount.
    """
    olds = {key: _writable(cache, key, wanted.generation) for key, wanted in consumers.items()}
    for wanted in consumers.values():
        _check_names(cache, wanted.allocations)
    before = [old.claim.allocations for old in olds.values() if old and not reshaping]
    _check_units(cache, [wanted.allocations for wanted in consumers.values()], before)
    records = [_record(cache, key, wanted, olds[key], now) for key, wanted in consumers.items() if wanted.allocations]
    freed = [old for key, old in olds.items() if old and not consumers[key].allocations]
    limits = _limits_while_held_back(cache, records)
    admit(cache, ClaimEvent.ALLOCATE, records, freed)
    for (key, name), (most, cause) in limits.items():
        if cache.used.get(key, {}).get(name, 0) > most:
            raise Conflict(f"{cache.providers[key].name} holds {name} back: {cause}")
    touched = {key for record in (*records, *freed) for key in record.claim.allocations}
    for key in sorted(touched & cache.providers.keys()):
        store_next_generation(cache, cache.providers[key], now)


def with_allocations(cache: Cache, claim: Claim, allocations: Allocations) -> Claim:
    """The claim with these allocations. If it moves to another node, its pool, cells, CPUs and devices are cleared."""
    providers = [cache.providers[key] for key in allocations if key in cache.providers]
    roots = [provider.root for provider in providers if not provider.is_pool] or [p.root for p in providers]
    had = {cache.providers[key].root for key in claim.allocations if key in cache.providers}
    arrived = [root for root in roots if root not in had]
    node = arrived[0] if arrived else claim.node if claim.node in roots else roots[0]
    if node == claim.node:
        return replace(claim, allocations=allocations)
    return replace(claim, node=node, allocations=allocations, pool="", cells=(), emulator_cpus=(), devices={})


def find_writable(cache: Cache, key: str) -> ClaimRecord | None:
    record = cache.claims.get(key)
    if record and record.writer is Writer.AGENT:
        raise Conflict(f"{key} is a claim of the instance {record.claim.instance}, which only its agent can change")
    return record


def _writable(cache: Cache, key: str, generation: int | UnsetType | None) -> ClaimRecord | None:
    record = find_writable(cache, key)
    present = record.generation if record else None
    if generation is not UNSET and generation != present:
        state = f"is at generation {present}" if record else "does not exist, so its generation is null"
        # Nova's report client looks for the words up to the colon.
        raise Conflict(f"consumer generation conflict: {key} {state}", placement_code=CONCURRENT_UPDATE)
    return record


def _record(cache: Cache, key: str, wanted: AllocationWrite, old: ClaimRecord | None, now: float) -> ClaimRecord:
    old = old or ClaimRecord(Claim(key, key, "", {}), writer=Writer.API)
    claim = replace(with_allocations(cache, old.claim, wanted.allocations), project=wanted.project, user=wanted.user)
    kind = wanted.consumer_type or old.consumer_type
    return replace(old, claim=claim, generation=old.generation + 1, consumer_type=kind, updated_at=now)


def _check_names(cache: Cache, allocations: Allocations) -> None:
    for key, amounts in allocations.items():
        if key not in cache.providers:
            raise InvalidInput(f"there is no resource provider {key} to allocate from")
        check_classes(cache, amounts)


def _check_units(cache: Cache, wanted: Iterable[Allocations], before: Iterable[Allocations]) -> None:
    """An amount that the units no longer allow may stay, shrink, or pass to another consumer as in a move."""
    held: dict[tuple[str, str], list[int]] = {}
    for key, name, amount in _pieces(before):
        held.setdefault((key, name), []).append(amount)
    for key, name, amount in _pieces(wanted):
        provider = cache.providers[key]
        inventory = provider.inventories.get(name)
        if inventory is None:
            raise Conflict(f"{provider.name} has no {name}")
        if inventory.allows(amount):
            continue
        covering = [each for each in held.get((key, name), ()) if each >= amount]
        if not covering:
            raise Conflict(
                f"{provider.name} does not give out {amount} {name} at once (min_unit {inventory.min_unit}, "
                f"max_unit {inventory.max_unit}, step_size {inventory.step_size})"
            )
        held[key, name].remove(min(covering))


def _pieces(allocations: Iterable[Allocations]) -> list[tuple[str, str, int]]:
    return [(key, *piece) for each in allocations for key, amounts in each.items() for piece in amounts.items()]


def _limits_while_held_back(cache: Cache, records: Iterable[ClaimRecord]) -> dict[tuple[str, str], tuple[int, str]]:
    """For each provider and class of which a node holds some back, the most that may be used, and why."""
    limits = {}
    for key, name, _ in _pieces(record.claim.allocations for record in records):
        provider = cache.providers[key]
        host = cache.hosts.by_id[provider.root]
        if host.withheld and (usable := usable_on(host)(provider, name)) < cache.free(provider, name):
            limits[key, name] = cache.used.get(key, {}).get(name, 0) + max(0, usable), host.withheld.why([name])
    return limits
