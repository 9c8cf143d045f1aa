"""The scheduler's health, and gauges of its queue and of the fleet."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from roost.common.bus import Bus
from roost.common.chunks import chunks
from roost.common.context import Context
from roost.common.db.engine import Database
from roost.common.errors import RoostError
from roost.common.http.health import Application, monitored
from roost.common.views import NodeState
from roost.sched.ledger.cache import Cache
from roost.sched.loop.scheduler import Scheduler

PROBE = Context(timeout_s=5)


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
        except RoostError:
            return  # the ledger is unreachable, which /healthcheck reports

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


def _by(name: str, what: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(name, what, labels=[label])
    for key, value in values.items():
        family.add_metric([str(key)], value)
    return family
