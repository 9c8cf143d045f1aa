"""Aggregate metadata as rules read it: values are split on commas and trimmed, and a node's aggregates merge."""

from collections.abc import Iterable

import numpy as np

from roost.common.shape.values import number_in
from roost.sched.ledger.hosts import Hosts, HostState, Mask, Rows, Vector
from roost.sched.ledger.records import Aggregate

ZONE_KEY = "availability_zone"
NOVA_PREFIX = "nova:"
"""Starts the name of each Nova aggregate in the ledger, to tell it from Roost's own aggregates."""
MAX_NUMBER = 1e15
"""The cap on a limit or a multiplier in metadata, so that no sum of weights overflows."""


def split(text: str) -> list[str]:
    return [word for word in map(str.strip, text.split(",")) if word]


def values_in(aggregate: Aggregate, key: str) -> list[str]:
    return [aggregate.zone] if key == ZONE_KEY and aggregate.zone else split(aggregate.metadata.get(key, ""))


def values_of(host: HostState, key: str) -> set[str]:
    return {value for aggregate in host.aggregates for value in values_in(aggregate, key)}


def rows_in(hosts: Hosts, aggregate: Aggregate) -> list[int]:
    return [hosts.by_id[key].row for key in hosts.cache.in_aggregate.get(aggregate.id, ()) if key in hosts.by_id]


def rows_by_value(hosts: Hosts, key: str) -> dict[str, Rows]:
    """For each value of a key, the rows of the nodes that have it."""

    def compute() -> dict[str, Rows]:
        found: dict[str, set[int]] = {}
        for aggregate in hosts.cache.aggregates.values():
            for value in values_in(aggregate, key):
                found.setdefault(value, set()).update(rows_in(hosts, aggregate))
        return {value: np.fromiter(rows, np.intp) for value, rows in found.items() if rows}

    return hosts.memo(("carriers", key), compute)


def with_value(hosts: Hosts, key: str, values: Iterable[str]) -> Mask:
    """A new mask of the nodes that have any of these values."""
    by_value, mask = rows_by_value(hosts, key), np.zeros(hosts.size, np.bool_)
    for value in values:
        if value in by_value:
            mask[by_value[value]] = True
    return mask


def with_key(hosts: Hosts, key: str) -> Mask:
    """The nodes that have any value for a key."""
    return hosts.memo(("labelled", key), lambda: with_value(hosts, key, rows_by_value(hosts, key)))


def smallest(hosts: Hosts, key: str, default: float) -> Vector | None:
    """For each node, the least number that its aggregates give a key, or the default. None if no node has one."""
    return hosts.memo(("smallest", key, default), lambda: _smallest(hosts, key, default))


def _smallest(hosts: Hosts, key: str, default: float) -> Vector | None:
    least = None
    for aggregate in hosts.cache.aggregates.values():
        if (number := number_in(aggregate.metadata.get(key, ""))) is not None:
            least = np.full(hosts.size, np.inf) if least is None else least
            rows = rows_in(hosts, aggregate)
            least[rows] = np.minimum(least[rows], min(max(number, -MAX_NUMBER), MAX_NUMBER))
    return None if least is None else np.where(least == np.inf, default, least)
