"""Consumers on the cache. One that is written here is a holding with no agent, which never lapses."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from roost.common.claims import Allocations, Claim, ClaimState, add_usage, charge
from roost.common.errors import Conflict, InvalidInput
from roost.common.resources import Writer
from roost.sched.api import books, codes
from roost.sched.cache import Cache
from roost.sched.ledger.records import Holding

NOBODY = "00000000-0000-0000-0000-000000000000"
"""Stands for a project or a user that was not given."""
UNKNOWN_TYPE = "unknown"


class Wanted(NamedTuple):
    """All that a consumer is to hold. With no allocations, it ceases to exist."""

    allocations: Allocations
    project: str = NOBODY
    user: str = NOBODY
    generation: int | UnsetType | None = UNSET
    """The generation that the caller saw: None for no consumer, and `UNSET` to write regardless."""
    consumer_type: str = ""
    """If empty, the consumer keeps its type."""


class Consumer(NamedTuple):
    """A holding as this API shows it."""

    id: str
    allocations: Allocations
    project: str
    user: str
    generation: int
    consumer_type: str
    updated_at: float


def set_allocations(cache: Cache, consumers: Mapping[str, Wanted], now: float) -> None:
    """Replace what each consumer holds. A change that adds nothing is allowed even past capacity."""
    olds = {key: _writable(cache, key, wanted.generation) for key, wanted in consumers.items()}
    for wanted in consumers.values():
        _check_names(cache, wanted.allocations)
    touched = {key for wanted in consumers.values() for key in wanted.allocations}
    before = {key: dict(cache.used.get(key, ())) for key in touched}
    for key, wanted in consumers.items():
        old = olds[key]
        if wanted.allocations:
            _check_units(cache, wanted.allocations)
            cache.put(_holding(cache, key, wanted, old, now))
        elif old:
            touched.update(old.claim.allocations)
            cache.remove(old)
    _check_room(cache, before)
    for key in sorted(touched & cache.providers.keys()):
        books.advance(cache, cache.providers[key], now)


def rewritten(cache: Cache, claim: Claim, allocations: Allocations) -> Claim:
    """The claim with these allocations. On another tree, what it had fitted to the old one is void."""
    providers = [cache.providers[key] for key in allocations if key in cache.providers]
    roots = [provider.root for provider in providers if not provider.is_pool] or [p.root for p in providers]
    had = {cache.providers[key].root for key in claim.allocations if key in cache.providers}
    arrived = [root for root in roots if root not in had]
    node = arrived[0] if arrived else claim.node if claim.node in roots else roots[0]
    if node == claim.node:
        return replace(claim, allocations=allocations)
    return replace(claim, node=node, allocations=allocations, pool="", cells=(), emulator_cpus=(), devices={})


def find_writable(cache: Cache, key: str) -> Holding | None:
    holding = cache.holdings.get(key)
    if holding and holding.writer is Writer.AGENT:
        raise Conflict(f"{key} is a claim of the instance {holding.claim.instance}, which only its agent can change")
    return holding


def overlapping(cache: Cache, holding: Holding) -> list[Holding]:
    """The holdings that are charged together with this one, itself included."""
    if holding.writer is Writer.API:
        return [holding]
    return [cache.holdings[claim.id] for claim in cache.of_instance[holding.claim.instance]]


def shown(together: Sequence[Holding]) -> list[Consumer]:
    """Holdings that are charged together. Each shows only what it adds to those before it."""
    if len(together) == 1:
        return [_consumer(together[0], together[0].claim.allocations)]
    ids = {holding.id for holding in together}
    ordered = sorted(together, key=lambda h: (h.claim.copy_of in ids, h.state is ClaimState.RESERVED, h.deadline, h.id))
    claims, found = [holding.claim for holding in ordered], []
    for place, holding in enumerate(ordered):
        excess: Allocations = {}
        add_usage(excess, charge(claims[: place + 1]), +1)
        add_usage(excess, charge(claims[:place]), -1)
        if excess:
            found.append(_consumer(holding, excess))
    return found


def all_shown(holdings: Iterable[Holding]) -> list[Consumer]:
    """For a copy that has, with each holding, those that overlap it."""
    groups: dict[tuple[Writer, str], list[Holding]] = {}
    for holding in holdings:
        key = holding.id if holding.writer is Writer.API else holding.claim.instance
        groups.setdefault((holding.writer, key), []).append(holding)
    return [consumer for together in groups.values() for consumer in shown(together)]


def _consumer(holding: Holding, allocations: Allocations) -> Consumer:
    claim = holding.claim
    kind = "INSTANCE" if holding.writer is Writer.AGENT else holding.consumer_type or UNKNOWN_TYPE
    project, user = claim.project or NOBODY, claim.user or NOBODY
    return Consumer(claim.id, allocations, project, user, holding.generation, kind, holding.updated_at)


def _writable(cache: Cache, key: str, generation: int | UnsetType | None) -> Holding | None:
    holding = find_writable(cache, key)
    present = holding.generation if holding else None
    if generation is not UNSET and generation != present:
        state = f"is at generation {present}" if holding else "does not exist, so its generation is null"
        # Nova's report client looks for the words up to the colon.
        raise Conflict(f"consumer generation conflict: {key} {state}", placement_code=codes.CONCURRENT_UPDATE)
    return holding


def _holding(cache: Cache, key: str, wanted: Wanted, old: Holding | None, now: float) -> Holding:
    old = old or Holding(Claim(key, key, "", {}), ClaimState.CLAIMED, writer=Writer.API)
    claim = replace(rewritten(cache, old.claim, wanted.allocations), project=wanted.project, user=wanted.user)
    kind = wanted.consumer_type or old.consumer_type
    return replace(old, claim=claim, generation=old.generation + 1, consumer_type=kind, updated_at=now)


def _check_names(cache: Cache, allocations: Allocations) -> None:
    for key, amounts in allocations.items():
        if key not in cache.providers:
            raise InvalidInput(f"there is no resource provider {key} to allocate from")
        books.check_classes(cache, amounts)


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


def _check_room(cache: Cache, before: Allocations) -> None:
    for key, was_used in before.items():
        provider = cache.providers[key]
        for name, used in cache.used[key].items():
            if used > was_used.get(name, 0) and (free := cache.free(provider, name)) < 0:
                raise Conflict(f"{provider.name} is short of {-free} {name}")
