"""Writes Resource View allocations. Such a consumer is a claim with no agent, so it never lapses."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from roost.common.claims import Allocations, Claim
from roost.common.errors import Conflict, InvalidInput
from roost.common.resources import Writer
from roost.sched.claims.lifecycle import ClaimEvent, admit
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


def set_allocations(cache: Cache, consumers: Mapping[str, AllocationWrite], now: float) -> None:
    """Replace each consumer's allocations. A change that adds nothing is allowed even past capacity."""
    olds = {key: _writable(cache, key, wanted.generation) for key, wanted in consumers.items()}
    for wanted in consumers.values():
        _check_names(cache, wanted.allocations)
    for wanted in consumers.values():
        _check_units(cache, wanted.allocations)
    records = [_record(cache, key, wanted, olds[key], now) for key, wanted in consumers.items() if wanted.allocations]
    freed = [old for key, old in olds.items() if old and not consumers[key].allocations]
    admit(cache, ClaimEvent.ALLOCATE, records, freed)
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


def _check_units(cache: Cache, allocations: Allocations) -> None:
    for key, amounts in allocations.items():
        provider = cache.providers[key]
        for name, amount in amounts.items():
            inventory = provider.inventories.get(name)
            if inventory is None:
                raise Conflict(f"{provider.name} has no {name}")
            if not inventory.allows(amount):
                raise Conflict(
                    f"{provider.name} does not give out {amount} {name} at once (min_unit {inventory.min_unit}, "
                    f"max_unit {inventory.max_unit}, step_size {inventory.step_size})"
                )
