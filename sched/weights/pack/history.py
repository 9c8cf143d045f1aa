"""What a cloud asks for: the shapes of recent requests, and how often each came."""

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
"""What all the flavors count for together, against all the requests."""

_AGEING = 0.5 ** (1 / HALF_LIFE)
_FORGOTTEN = 1e-6


class ShapeSummary(NamedTuple):
    """As much of a shape as packing looks at."""

    pieces: tuple[tuple[str, int], ...]
    """Each is an amount of a class that one provider must serve whole."""
    traits: Need = Need()


@lru_cache(maxsize=1024)
def summary_of(shape: Shape) -> ShapeSummary:
    needs = [shape.root_traits, *(group.traits for group in shape.groups)]
    return ShapeSummary(
        tuple(sorted(piece for group in shape.groups for piece in group.resources.items())),
        Need(tuple(choices for need in needs for choices in need.any_of), shape.root_traits.none_of),
    )


class ShapeHistory:
    """It starts from the ledger's claims, so a scheduler that has just started knows roughly what to expect."""

    def __init__(self, cache: Cache) -> None:
        self.seen = 0
        self._counts: dict[ShapeSummary, float] = {}
        self._aged_at = 0
        step = -(-len(cache.claims) // MAX_SEEDS) or 1
        for record in itertools.islice(cache.claims.values(), 0, None, step):
            self.add(_outline_of_claim(record.claim))

    def add(self, outline: ShapeSummary) -> None:
        if outline not in self._counts and len(self._counts) >= MAX_REMEMBERED:
            self._counts = dict(_commonest(self._counts, MAX_REMEMBERED // 2))
        self._counts[outline] = self._counts.get(outline, 0) + 1
        self.seen += 1

    def mix(self, flavors: Iterable[Flavor]) -> list[tuple[ShapeSummary, float]]:
        """Outlines with their weights, commonest first. A flavor counts for at least one request."""
        kept, self._aged_at = _AGEING ** (self.seen - self._aged_at), self.seen
        self._counts = {outline: count * kept for outline, count in self._counts.items() if count > _FORGOTTEN}
        weights, offered = dict(self._counts), _outlines_of_flavors(flavors)
        allowance = FLAVORS_SHARE * sum(weights.values())
        for outline in offered:
            weights[outline] = weights.get(outline, 0) + max(1, allowance / len(offered))
        return _commonest(weights, MAX_REMEMBERED)


def _commonest(weights: dict[ShapeSummary, float], count: int) -> list[tuple[ShapeSummary, float]]:
    return heapq.nlargest(count, weights.items(), key=lambda item: item[1])


def _outline_of_claim(claim: Claim) -> ShapeSummary:
    pieces = (piece for amounts in claim.allocations.values() for piece in amounts.items() if piece[1])
    return ShapeSummary(tuple(sorted(pieces)))


def _outlines_of_flavors(flavors: Iterable[Flavor]) -> list[ShapeSummary]:
    outlines = []
    for flavor in flavors:
        # A flavor that a later release no longer accepts must not stop every decision.
        with contextlib.suppress(InvalidInput):
            outlines.append(summary_of(parse_shape(flavor.resources, flavor.extra_specs)))
    return outlines
