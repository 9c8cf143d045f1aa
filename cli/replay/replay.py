"""Runs arrivals and departures through a scheduler cache. At equal times departures go first."""

import dataclasses
import heapq
import itertools
import math
import random
import statistics
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import UNSET, UnsetType
from oslo_config import cfg

from roost.agent.drivers.simulated.driver import FACTS
from roost.agent.fleet_file import Fleet
from roost.cli.replay.trace import Arrival
from roost.common.claims import Claim
from roost.common.errors import NoValidHost, RoostError, Waiting
from roost.common.instances import Flavor
from roost.common.names import derive_id
from roost.common.reports import Applicant, Registration, Report, Snapshot
from roost.common.requests import Request
from roost.common.resources import Amounts
from roost.common.wire import View
from roost.sched.claims import reports
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.decision.policy import load_policy
from roost.sched.filters.in_service import InService
from roost.sched.fleet import registration
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Eviction, FlavorCatalog
from roost.sched.queue.dispatcher import Dispatcher
from roost.sched.queue.intake import Intake

NOW = 1.0
"""The scheduler's time at the start of a trace, when the nodes report."""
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


class Waits(View, frozen=True):
    """In seconds, over the rows that started."""

    mean: float
    p99: float
    longest: float


class _Asked(NamedTuple):
    arrival: Arrival
    request: Request
    is_first: bool
    """False for an instance that waits again after its eviction."""


class Result(View, frozen=True):
    """It counts rows of the trace, but `preempted` counts instances."""

    placed: int
    refused: int
    refused_resources: Amounts
    capacity: Amounts
    peak_used: Amounts
    first_refusal: FirstRefusal | None
    preempted: int | UnsetType = UNSET
    """Only if any was."""
    never_started: int | UnsetType = UNSET
    waits: Waits | UnsetType = UNSET
    """These two only with a queue."""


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
    """One configuration on one fleet. The scheduler sees each arrival only when its time has come, and no lifetime."""

    def __init__(
        self, fleet: Fleet, conf: cfg.ConfigOpts, flavors: Sequence[Flavor] = (), *, queue: bool = False
    ) -> None:
        policy = load_policy(conf).with_instant_builds()
        conf.set_override("service_down_time", sys.float_info.max)  # the nodes never report again
        always_up = InService(conf)
        self.policy = dataclasses.replace(
            policy,
            in_service=always_up,
            filters=[always_up if isinstance(each, InService) else each for each in policy.filters],
            alternates=0,
            queue=dataclasses.replace(policy.queue, max_waiting=sys.maxsize, max_waiting_bytes=sys.maxsize),
        )
        conf.clear_override("service_down_time")
        self.cache = cache_of(fleet, conf)
        self.cache.put(FlavorCatalog(tuple(flavors)))
        self.samples: list[Sample] = []
        """Evenly spaced, and at most `MAX_SAMPLES`."""
        self._queue = queue
        self._stride = 1
        self._rng = random.Random(0)
        self._dispatcher = Dispatcher(lambda: self.policy, self._rng)
        self._keys = (f"{number:08x}-0000-4000-8000-000000000000" for number in itertools.count())
        self._departures: list[tuple[float, str, bool]] = []
        """When, which claim, and whether it is an eviction."""
        self._unplaced: dict[str, _Asked] = {}
        """By the first claim of each request."""
        self._preemptible: dict[str, Arrival] = {}
        self._waits: list[float] = []
        self._arrivals = self._refused = self._preempted = 0
        self._used: Amounts = {}
        self._peak: Amounts = {}
        self._refused_resources = Counter[str]()
        self._first_refusal: FirstRefusal | None = None

    def run(self, arrivals: Iterable[Arrival]) -> Result:
        for arrival in arrivals:
            self._depart_until(arrival.at)
            self._ask(arrival, arrival.at, is_first=True)
            self._settle(arrival.at)
            self._arrivals += 1
            if self._arrivals % self._stride == 0:
                self._sample(arrival.at)
        while self._unplaced and self._departures:
            self._depart_until(self._departures[0][0])
        capacity = Counter[str]()
        for provider in self.cache.providers.values():
            capacity.update({name: inventory.capacity for name, inventory in provider.inventories.items()})
        return Result(
            len(self._waits),
            self._refused,
            dict(self._refused_resources),
            dict(capacity),
            dict(self._peak),
            self._first_refusal,
            self._preempted or UNSET,
            self._arrivals - self._refused - len(self._waits) if self._queue else UNSET,
            _summary(self._waits) if self._queue else UNSET,
        )

    def _depart_until(self, until: float) -> None:
        cache, departures = self.cache, self._departures
        while departures and (at := departures[0][0]) <= round(until, 6):
            evicted = []
            while departures and departures[0][0] == at:
                _, key, is_eviction = heapq.heappop(departures)
                if key in cache.claims and (key in cache.evictions or not is_eviction):
                    self._count(cache.claims[key].claim, -1)
                    advance(cache, ClaimEvent.REPORT_GONE, cache.claims[key])
                    arrival = self._preemptible.pop(key, None)
                    evicted += [arrival] if arrival and is_eviction else []
            self._settle(at)
            self._preempted += len(evicted)
            for arrival in evicted if self._queue else ():
                self._ask(arrival._replace(instances=1), at, is_first=False)
                self._settle(at)

    def _ask(self, arrival: Arrival, at: float, *, is_first: bool) -> None:
        keys = tuple(itertools.islice(self._keys, arrival.instances))
        request = Request(
            keys,
            *arrival.demand,
            claims=keys,
            project=arrival.project,
            terms=arrival.terms,
            queue=self._queue,
            preempts=not arrival.terms.preemptible and (self._queue or bool(self.cache.preemptible)),
        )
        self._select(_Asked(arrival, request, is_first), at)

    def _select(self, asked: _Asked, at: float) -> None:
        """Do as a conductor does, both for a new request and for one whose wait is over."""
        arrival, request = asked.arrival, asked.request
        answer = Intake(self.policy, request, "", self._rng).select(self.cache, NOW + at)
        self._unplaced.pop(request.claims[0], None)
        if isinstance(answer, Waiting):
            self._unplaced[request.claims[0]] = asked
        elif isinstance(answer, NoValidHost):
            self._refused += asked.is_first
            totals = self.policy.shape_of(request).totals
            self._refused_resources.update({name: amount * arrival.instances for name, amount in totals.items()})
            self._first_refusal = self._first_refusal or FirstRefusal(at, dict(self._used), answer.message)
        elif isinstance(answer, RoostError):
            raise answer
        else:
            self._waits += [at - arrival.at] if asked.is_first else []
            self._start(arrival, request.claims, at)

    def _start(self, arrival: Arrival, claims: Sequence[str], at: float) -> None:
        lifetime = min(math.inf if arrival.lifetime is None else arrival.lifetime, arrival.terms.time_limit or math.inf)
        for key in claims:
            self._count(self.cache.claims[key].claim, +1)
            if arrival.terms.preemptible:
                self._preemptible[key] = arrival
            if lifetime < math.inf:
                # Rounded, so that an instance that arrives at 0.1 with a lifetime of 0.2 has left at 0.3.
                heapq.heappush(self._departures, (round(at + lifetime, 6), key, False))

    def _settle(self, at: float) -> None:
        """Let the queue act on the changes, and then act on what it has done."""
        cache = self.cache
        while cache.changes and (self._queue or cache.waiting):
            self._dispatcher.run(cache, NOW + at)
            if not cache.line.ready and self._dispatcher.is_due(cache, NOW + at):
                self._dispatcher.run(cache, NOW + at, len(cache.changes))
            for _, key, old, new in cache.changes:
                if isinstance(new, Eviction) and old is None:
                    heapq.heappush(self._departures, (round(at + self.policy.queue.notice_s, 6), key, True))
            cache.changes.clear()
            for waiting in list(cache.line.ready.values()):
                self._select(self._unplaced[waiting.request.claims[0]], at)
        cache.changes.clear()

    def _count(self, claim: Claim, sign: int) -> None:
        for amounts in claim.allocations.values():
            for name, amount in amounts.items():
                used = self._used[name] = self._used.get(name, 0) + sign * amount
                if used > self._peak.get(name, 0):
                    self._peak[name] = used

    def _sample(self, at: float) -> None:
        self.samples.append(Sample(self._arrivals, at, dict(self._used), dict(self._refused_resources)))
        if len(self.samples) == MAX_SAMPLES:
            self.samples = self.samples[1::2]
            self._stride *= 2


def _summary(waits: Sequence[float]) -> Waits:
    ordered = sorted(waits) or [0.0]
    return Waits(statistics.fmean(ordered), ordered[math.ceil(0.99 * len(ordered)) - 1], ordered[-1])
