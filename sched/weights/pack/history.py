"""The history of demand: the shapes of recent requests, and how often each was requested."""

import contextlib
import heapq
import itertools
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from roost.common.claims import Claim
from roost.common.errors import InvalidInput
from roost.common.instances import Flavor
from roost.common.shape import Need, Shape, parse_shape
from roost.sched.ledger.cache import Cache

HALF_LIFE = 10_000
"""A request counts half as much after this many more."""
MAX_REMEMBERED = 1024
MAX_SEEDS = 2000
FLAVORS_SHARE = 0.02
"""The weight of all flavors together, as a fraction of the weight of all requests."""

_AGEING = 0.5 ** (1 / HALF_LIFE)
_FORGOTTEN = 1e-6


class ShapeSummary(NamedTuple):
    """The part of a shape that packing uses."""

    pieces: tuple[tuple[str, int], ...]
    """Each is a resource class and an amount that a single provider must serve."""
    traits: Need = Need()


@lru_cache(maxsize=1024)
def summary_of(shape: Shape) -> ShapeSummary:
    needs = [shape.root_traits, *(group.traits for group in shape.groups)]
    return ShapeSummary(
        tuple(sorted(piece for group in shape.groups for piece in group.resources.items())),
        Need(tuple(choices for need in needs for choices in need.any_of), shape.root_traits.none_of),
    )


class ShapeHistory:
    """Decaying counts of shapes. Seeded from the ledger's claims, so a new scheduler knows roughly what to expect."""

    def __init__(self, cache: Cache) -> None:
        self.seen = 0
        self._counts: dict[ShapeSummary, float] = {}
        self._aged_at = 0
        step = -(-len(cache.claims) // MAX_SEEDS) or 1
        for record in itertools.islice(cache.claims.values(), 0, None, step):
            self.add(_summary_of_claim(record.claim))

    def add(self, summary: ShapeSummary) -> None:
        if summary not in self._counts and len(self._counts) >= MAX_REMEMBERED:
            self._counts = dict(_commonest(self._counts, MAX_REMEMBERED // 2))
        self._counts[summary] = self._counts.get(summary, 0) + 1
        self.seen += 1

    def mix(self, flavors: Iterable[Flavor]) -> list[tuple[ShapeSummary, float]]:
        """Shape summaries with their weights, commonest first. A flavor counts for at least one request."""
        kept, self._aged_at = _AGEING ** (self.seen - self._aged_at), self.seen
        self._counts = {summary: count * kept for summary, count in self._counts.items() if count > _FORGOTTEN}
        weights, offered = dict(self._counts), _summaries_of_flavors(flavors)
        allowance = FLAVORS_SHARE * sum(weights.values())
        for summary in offered:
            weights[summary] = weights.get(summary, 0) + max(1, allowance / len(offered))
        return _commonest(weights, MAX_REMEMBERED)


def _commonest(weights: dict[ShapeSummary, float], count: int) -> list[tuple[ShapeSummary, float]]:
    return heapq.nlargest(count, weights.items(), key=lambda item: item[1])


def _summary_of_claim(claim: Claim) -> ShapeSummary:
    pieces = (piece for amounts in claim.allocations.values() for piece in amounts.items() if piece[1])
    return ShapeSummary(tuple(sorted(pieces)))


def _summaries_of_flavors(flavors: Iterable[Flavor]) -> list[ShapeSummary]:
    summaries = []
    for flavor in flavors:
        # A flavor that a later release no longer accepts must not stop every decision.
        with contextlib.suppress(InvalidInput):
            summaries.append(summary_of(parse_shape(flavor.resources, flavor.extra_specs)))
    return summaries
