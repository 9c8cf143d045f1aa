"""Runs arrivals and departures through a cache. At equal times departures go first; nothing is retried."""

import dataclasses
import heapq
import random
from collections import Counter
from collections.abc import Iterable

from oslo_config import cfg

from roost.agent.drivers.simulated import FACTS
from roost.agent.fleet import Fleet
from roost.cli.simulation.trace import Arrival
from roost.common.errors import NoValidHost
from roost.common.names import derive_id
from roost.common.reports import Applicant, Registration, Report, Snapshot
from roost.common.requests import Request
from roost.common.shape import parse_shape
from roost.common.wire import View
from roost.sched import registry, reporting, reserving
from roost.sched.cache import Cache
from roost.sched.policy import load_policy

NOW = 1.0
"""The scheduler's clock stands still, so no node falls silent."""


class Result(View, frozen=True):
    placed: int
    refused: int
    refused_resources: dict[str, int]


def cache_of(fleet: Fleet, conf: cfg.ConfigOpts) -> Cache:
    """A cache in which every node of the fleet has registered and reported."""
    cache = Cache()
    specs = fleet.nodes({name: derive_id("node", name) for name in fleet.names}, FACTS, conf)
    applicants = tuple(Applicant(spec.id, spec.name, aggregates=spec.aggregates) for spec in specs)
    registry.register_nodes(cache, Registration("simulation", 60, applicants, fleet.seeds), NOW)
    report = Report("simulation", derive_id("journal"), 60, 0, ())
    for spec in specs:
        reporting.apply_snapshot(cache, report, Snapshot(spec, epoch=1, seq=1), NOW)
    cache.changes.clear()
    return cache


def replay(fleet: Fleet, arrivals: Iterable[Arrival], conf: cfg.ConfigOpts) -> Result:
    cache, chance = cache_of(fleet, conf), random.Random(0)
    policy = dataclasses.replace(load_policy(conf), alternates=0)
    departures: list[tuple[float, str]] = []
    placed, refused, lost = 0, 0, Counter[str]()
    for number, (at, lifetime, demand) in enumerate(arrivals):
        while departures and departures[0][0] <= at:
            cache.remove(cache.holdings[heapq.heappop(departures)[1]])
        key = f"{number:08x}-0000-4000-8000-000000000000"
        try:
            reserving.select_destinations(cache, policy, Request((key,), *demand, claims=(key,)), "", NOW, chance)
        except NoValidHost:
            refused += 1
            lost.update(parse_shape(*demand).totals)
        else:
            placed += 1
            if lifetime is not None:
                heapq.heappush(departures, (at + lifetime, key))
        cache.changes.clear()
    return Result(placed, refused, dict(lost))
