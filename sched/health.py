"""The scheduler's health, and gauges of its queue and of the fleet."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from roost.common.bus import Bus
from roost.common.chunks import chunks
from roost.common.context import Context
from roost.common.db.engine import Database
from roost.common.errors import InvalidInput, RoostError
from roost.common.http.health import Application, monitored
from roost.common.sharing.queue import WaitsFor
from roost.common.views import NodeState
from roost.sched.insight.flavor_room import room_by_zone
from roost.sched.ledger.cache import Cache
from roost.sched.loop.scheduler import Scheduler

PROBE = Context(timeout_s=5)
MAX_FLAVORS = 100


def with_monitoring(application: Application, scheduler: Scheduler, via: Bus, database: Database) -> Application:
    def check_ledger() -> None:
        scheduler.loop.read(PROBE, bool)
        database.check_writes()

    registry = scheduler.loop.metrics.registry
    registry.register(_Gauges(scheduler))
    return monitored(application, registry, {"ledger": check_ledger, "broker": via.check})


class _Gauges(Collector):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def collect(self) -> Iterator[Metric]:
        loop = self._scheduler.loop
        yield GaugeMetricFamily("roost_queue_depth", "Calls that wait for the loop.", loop.depth)
        yield GaugeMetricFamily("roost_reports_waiting", "Casts and snapshots that wait for it.", loop.backlog)
        try:
            yield from self._fleet()
            yield from loop.read(PROBE, _queue)
            yield self._flavors()
        except RoostError:
            return  # the ledger is unreachable, which /healthcheck reports

    def _flavors(self) -> Metric:
        loop, policy = self._scheduler.loop, self._scheduler.policy
        what = "At most how many more of a flavor fit, by zone."
        family = GaugeMetricFamily("roost_flavor_room", what, labels=["flavor", "zone"])
        for flavor in loop.read(PROBE, lambda cache: cache.flavor_catalog.flavors[:MAX_FLAVORS]):
            count = partial(room_by_zone, policy=policy, flavor=flavor, now=time.time())
            with contextlib.suppress(InvalidInput):  # it names a PCI alias that this scheduler lacks
                for zone, room in loop.read(PROBE, count, resumable=True).items():
                    family.add_metric([flavor.name, zone], room)
        return family

    def _fleet(self) -> list[Metric]:
        loop, in_service, now = self._scheduler.loop, self._scheduler.policy.in_service, time.time()
        states = Counter(dict.fromkeys(map(str, NodeState), 0))
        capacity, used, claims = Counter[str](), Counter[str](), Counter[str]()
        ages = [0.0]

        def count(cache: Cache) -> None:
            for provider in filter(None, map(cache.providers.get, keys)):
                capacity.update({name: inventory.capacity for name, inventory in provider.inventories.items()})
                used.update(cache.used.get(provider.id, {}))
                if provider.id in cache.nodes:
                    host = cache.hosts.by_id[provider.id]
                    states[in_service.state(host, now)[0]] += 1
                    claims.update(record.state for record in host.claims)
                    if host.heartbeat and cache.nodes[host.id].agent:
                        ages.append(now - host.heartbeat.heard_at)

        # In slices, so that a scrape of a large fleet does not hold up decisions.
        for keys in chunks(loop.read(PROBE, lambda cache: list(cache.providers)), 500):  # noqa: B007
            loop.read(PROBE, count)
        return [
            _by("roost_nodes", "Nodes, by state.", "state", states),
            _by("roost_claims", "Claims on nodes, by state.", "state", claims),
            _by("roost_capacity", "What can be given out, by resource class.", "resource_class", capacity),
            _by("roost_used", "What is given out.", "resource_class", {name: used[name] for name in capacity}),
            GaugeMetricFamily("roost_report_age_seconds", "The age of the oldest node's last report.", max(ages)),
        ]


def _queue(cache: Cache) -> list[Metric]:
    line, now = cache.line, time.time()
    waiting = {WaitsFor.ROOM: line.in_line & ~line.over_quota, WaitsFor.QUOTA: line.in_line & line.over_quota}
    counts = {str(what): int(rows.sum()) for what, rows in waiting.items()}
    counts[WaitsFor.PREEMPTION] = len(line.preempting)
    ages = {str(what): now - float(line.since[rows].min(initial=now)) for what, rows in waiting.items()}
    held = {node for hold in cache.holds.values() for node in hold.nodes}
    return [
        _by("roost_waiting_requests", "Requests in the queue, by what they wait for.", "waits_for", counts),
        _by("roost_longest_wait_seconds", "The age of the oldest request in the queue.", "waits_for", ages),
        GaugeMetricFamily("roost_held_nodes", "Nodes on which room is held for waiting requests.", len(held)),
    ]


def _by(name: str, what: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, what, labels=[label])
    for key, value in values.items():
        family.add_metric([str(key)], value)
    return family
