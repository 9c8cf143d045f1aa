"""The decision for one instance: filter all nodes, weigh the survivors, and fit in order of weight.

It reads the cache and changes nothing. It knows nothing of agents: the caller says which nodes count.
"""

from collections.abc import Iterator

import numpy as np

from roost.common.errors import PluginFailed, RoostError
from roost.sched.ask import Ask
from roost.sched.filters.base import Rule
from roost.sched.fitting.node import Fit, fit
from roost.sched.hosts import Hosts, HostState, Mask, Rows, Vector
from roost.sched.policy import Policy

_SCANS = 8
"""The best few are found by scanning, which is far cheaper than sorting all."""


class Decision:
    def __init__(self, hosts: Hosts, policy: Policy, ask: Ask, among: Mask) -> None:
        self.hosts = hosts
        self.policy = policy
        self.ask = ask
        self.among = among
        self.rules: list[Rule] = []
        self.unfit: dict[int, str] = {}
        """For each row that passed every rule and then failed in fitting, why."""
        self.rows = self._filter()

    def shares(self) -> Iterator[tuple[str, Vector]]:
        """What each weigher adds to the weight of each of `rows`."""
        for weigher in self.policy.weighers if len(self.rows) > 1 else ():
            try:
                share = weigher.share(self.hosts, self.ask, self.rows)
            except Exception as error:
                raise _blame(weigher.name, error) from error
            if share is not None:
                yield weigher.name, share

    def fits(self) -> Iterator[tuple[HostState, Fit]]:
        """The nodes that can take the instance, best first."""
        for row in self._ranked():
            host = self.hosts.at(row)
            result = fit(host, self.ask)
            if isinstance(result, str):
                self.unfit[row] = result
            else:
                yield host, result

    def _filter(self) -> Rows:
        alive = self.among.copy()
        for each in self.policy.filters:
            try:
                for rule in each.rules(self.hosts, self.ask, alive):
                    alive &= rule.passes
                    self.rules.append(rule)
            except Exception as error:
                raise _blame(each.name, error) from error
        return alive.nonzero()[0]

    def _ranked(self) -> Iterator[int]:
        count = len(self.rows)
        weights = np.zeros(count)
        for _, share in self.shares():
            weights += share
        move = self.ask.request.move
        if move and move.stay:
            weights[self.hosts.mask_of([claim.node for claim in self.ask.held])[self.rows]] = np.inf
        for _ in range(min(_SCANS, count)):
            best = weights.argmax()
            yield int(self.rows[best])
            weights[best] = -np.inf
        if count > _SCANS:
            yield from self.rows[np.argsort(-weights, kind="stable")[: count - _SCANS]].tolist()


def _blame(plugin: str, error: Exception) -> RoostError:
    if isinstance(error, RoostError):
        return error
    return PluginFailed(f"{plugin} failed: {type(error).__name__}: {error}", plugin=plugin)
