"""The order of the queue (rule 28), and the projects' shares of the fleet that `fair` goes by."""

import math
from collections.abc import Iterable

import numpy as np

from roost.common.sharing.quotas import INSTANCES
from roost.sched.decision.policy import QueuePolicy
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import Vector
from roost.sched.ledger.records import Share
from roost.sched.ledger.waiting_line import Places

STALE_S = 60.0
"""How long a `Ranking` may be kept while the shares decay."""


class Ranking:
    def __init__(self, cache: Cache, policy: QueuePolicy, now: float) -> None:
        self._cache = cache
        self._line = cache.line
        self._policy = policy
        self._made_at = now
        self._numbers = cache.line.project_numbers
        self._shares = np.zeros(0)
        self.update(self._numbers, now)

    def is_current(self, cache: Cache, policy: QueuePolicy, now: float) -> bool:
        same = self._numbers is cache.line.project_numbers and self._policy == policy
        return same and abs(now - self._made_at) < STALE_S

    def update(self, projects: Iterable[str], now: float) -> None:
        """Take in these projects' new shares. Half of a share is what the project has now, and half its average."""
        if missing := len(self._numbers) - len(self._shares):
            self._shares = np.pad(self._shares, (0, missing))
        for project in projects if self._policy.fair else ():
            if project in self._numbers and (share := self._cache.shares.get(project)):
                average = _average(share, now, self._policy.share_half_life_s)
                self._shares[self._numbers[project]] = (share.current + average) / 2

    def first(self, places: Places, now: float) -> int:
        return int(self._earliest(self._foremost(places, now)))

    def first_to_backfill(self, places: Places, now: float) -> int:
        """Highest response ratio next: the longest wait for its time limit. Short ones go first, and long ones age."""
        line, places = self._line, self._foremost(places, now)
        ratios = np.maximum(now - line.since.take(places), 1) / line.time_limit.take(places)
        return self._earliest(_with_least(places, -ratios))

    def sorted(self, places: Places, now: float) -> Places:
        line = self._line
        keys = (line.since.take(places), self._shares_of(places, now), -line.priority.take(places))
        return places.take(np.lexsort(keys))

    def _foremost(self, places: Places, now: float) -> Places:
        places = _with_least(places, -self._line.priority.take(places))
        return _with_least(places, self._shares_of(places, now)) if self._policy.fair else places

    def _earliest(self, places: Places) -> int:
        return int(places[self._line.since.take(places).argmin()])

    def _shares_of(self, places: Places, now: float) -> Vector:
        """A request that is overdue comes before any share, so that lighter projects cannot starve it."""
        shares: Vector = self._shares.take(self._line.project.take(places))
        shares[self._line.since.take(places) <= now - self._policy.overdue_after_s] = -1
        return shares


def outdated_shares(cache: Cache, projects: Iterable[str]) -> dict[str, float]:
    """The present share of each of these projects whose record has another."""
    present = {project: _present_share(cache, project) for project in projects}
    return {
        key: now for key, now in present.items() if now != (cache.shares[key].current if key in cache.shares else 0)
    }


def record_shares(cache: Cache, projects: Iterable[str], policy: QueuePolicy, now: float) -> None:
    for project, current in outdated_shares(cache, projects).items():
        old = cache.shares.get(project)
        cache.put(Share(project, current, _average(old, now, policy.share_half_life_s) if old else 0, now))


def _average(share: Share, now: float, half_life_s: float) -> float:
    return share.current + (share.recent - share.current) * math.exp2(-max(0, now - share.at) / half_life_s)


def _present_share(cache: Cache, project: str) -> float:
    hosts, used = cache.hosts, [cache.projects.used.get((project, preemptible), {}) for preemptible in (False, True)]
    capacity: dict[str, float] = hosts.memo("capacity of the fleet", dict)
    largest = 0.0
    for name in (used[0].keys() | used[1].keys()) - {INSTANCES}:
        if name not in capacity:
            capacity[name] = float(hosts.capacity(name).sum())
        if capacity[name]:
            largest = max(largest, (used[0].get(name, 0) + used[1].get(name, 0)) / capacity[name])
    return largest


def _with_least(places: Places, values: Vector) -> Places:
    return places.compress(values == values.min())
