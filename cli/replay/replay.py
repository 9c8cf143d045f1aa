"""Runs arrivals and departures through a scheduler cache. At equal times departures go first; nothing is retried."""

import dataclasses
import heapq
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from oslo_config import cfg

from roost.agent.drivers.simulated.driver import FACTS
from roost.agent.fleet_file import Fleet
from roost.cli.replay.trace import Arrival
from roost.common.errors import NoValidHost
from roost.common.instances import Flavor
from roost.common.names import derive_id
from roost.common.reports import Applicant, Registration, Report, Snapshot
from roost.common.requests import Request
from roost.common.resources import Amounts
from roost.common.wire import View
from roost.sched.claims import reports, reserve
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.decision.policy import load_policy
from roost.sched.fleet import registration
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import FlavorCatalog

NOW = 1.0
"""The scheduler's clock stands still, so no node's heartbeat expires."""
MAX_SAMPLES = 2000


class Sample(NamedTuple):
    """The usage and the total refused amounts after an arrival."""

    arrivals: int
    at: float
    used: Amounts
    refused: Amounts


class FirstRefusal(View, frozen=True):
    at: float
    used: Amounts
    reason: str


class Result(View, frozen=True):
    placed: int
    refused: int
    refused_resources: Amounts
    capacity: Amounts
    peak_used: Amounts
    first_refusal: FirstRefusal | None


def cache_of(fleet: Fleet, conf: cfg.ConfigOpts) -> Cache:
    """A cache in which every node of the fleet has registered and reported."""
    cache = Cache()
    specs = fleet.nodes({name: derive_id("node", name) for name in fleet.names}, FACTS, conf)
    applicants = tuple(Applicant(spec.id, spec.name, aggregates=spec.aggregates) for spec in specs)
    registration.register_nodes(cache, Registration("simulation", 60, applicants, fleet.seeds), NOW)
    report = Report("simulation", derive_id("journal"), 60, 0, ())
    for spec in specs:
        reports.apply_snapshot(cache, report, Snapshot(spec, epoch=1, seq=1), NOW)
    cache.changes.clear()
    return cache


class Replay:
    """One configuration on one fleet. The scheduler sees each arrival only when its time has come."""

    def __init__(self, fleet: Fleet, conf: cfg.ConfigOpts, flavors: Sequence[Flavor] = ()) -> None:
        self.policy = dataclasses.replace(load_policy(conf).with_instant_builds(), alternates=0)
        self.cache = cache_of(fleet, conf)
        self.cache.put(FlavorCatalog(tuple(flavors)))
        self.samples: list[Sample] = []
        """Evenly spaced, and at most `MAX_SAMPLES`."""
        self._stride = 1
        self._rng = random.Random(0)
        self._departures: list[tuple[float, str]] = []
        self._arrivals = self._refused = 0
        self._used: Amounts = {}
        self._peak: Amounts = {}
        self._refused_resources = Counter[str]()
        self._first_refusal: FirstRefusal | None = None

    def run(self, arrivals: Iterable[Arrival]) -> Result:
        for arrival in arrivals:
            self._depart_until(arrival.at)
            self._arrive(arrival)
            self.cache.changes.clear()
            self._arrivals += 1
            if self._arrivals % self._stride == 0:
                self._sample(arrival.at)
        capacity = Counter[str]()
        for provider in self.cache.providers.values():
            capacity.update({name: inventory.capacity for name, inventory in provider.inventories.items()})
        placed = self._arrivals - self._refused
        return Result(
            placed, self._refused, dict(self._refused_resources), dict(capacity), dict(self._peak), self._first_refusal
        )

    def _depart_until(self, at: float) -> None:
        while self._departures and self._departures[0][0] <= round(at, 6):
            record = self.cache.claims[heapq.heappop(self._departures)[1]]
            advance(self.cache, ClaimEvent.REPORT_GONE, record)
            for amounts in record.claim.allocations.values():
                for name, amount in amounts.items():
                    self._used[name] -= amount

    def _arrive(self, arrival: Arrival) -> None:
        key = f"{self._arrivals:08x}-0000-4000-8000-000000000000"
        request = Request((key,), *arrival.demand, claims=(key,))
        try:
            answer = reserve.select_destinations(self.cache, self.policy, request, "", NOW, self._rng)
        except NoValidHost as refusal:
            self._refused += 1
            self._refused_resources.update(self.policy.shape_of(request).totals)
            self._first_refusal = self._first_refusal or FirstRefusal(arrival.at, dict(self._used), refusal.message)
            return
        for amounts in answer[0][0].allocations.values():
            for name, amount in amounts.items():
                used = self._used[name] = self._used.get(name, 0) + amount
                if used > self._peak.get(name, 0):
                    self._peak[name] = used
        if arrival.lifetime is not None:
            # Rounded, so that an instance that arrives at 0.1 with a lifetime of 0.2 has left at 0.3.
            heapq.heappush(self._departures, (round(arrival.at + arrival.lifetime, 6), key))

    def _sample(self, at: float) -> None:
        self.samples.append(Sample(self._arrivals, at, dict(self._used), dict(self._refused_resources)))
        if len(self.samples) == MAX_SAMPLES:
            self.samples = self.samples[1::2]
            self._stride *= 2
