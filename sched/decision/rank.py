"""The decision for one instance: filter all nodes, weigh the survivors, and fit in order of weight.

A decision only reads the cache. It knows nothing of agents: the caller says which nodes are candidates.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from roost.common.errors import RoostError
from roost.sched.decision.plugin_guards import failure_of
from roost.sched.decision.policy import Policy
from roost.sched.filters.base import Rule
from roost.sched.fitting.node import Fit, fit
from roost.sched.ledger.hosts import Hosts, HostState, Mask, Rows, Vector
from roost.sched.request import Ask

_SCANS = 16
"""This many of the best nodes are found by repeated scans, which is far cheaper than sorting all nodes."""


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
        hosts, ask, rows = self.hosts, self.ask, self.rows
        for weigher in self.policy.weighers if len(rows) > 1 else ():
            try:
                share = weigher.share(hosts, ask, rows)
            except RoostError:
                raise
            except Exception as error:
                raise failure_of(weigher.name, error) from error
            if share is not None:
                yield weigher.name, share

    def fits(self) -> Iterator[tuple[HostState, Fit]]:
        """The nodes that can take the instance: the chosen one, then the others, best first."""
        own = self._own_rows()
        for row in own:
            if found := self._fit(row):
                yield found
        ranked = (row for row in self._ranked() if row not in own) if own else self._ranked()
        if self.policy.subset_size > 1:
            subset = list(islice(ranked, min(self.policy.subset_size, len(self.rows))))
            while subset:
                if found := self._fit(subset.pop(self.ask.chance.randrange(len(subset)))):
                    yield found
                    break
                subset.extend(islice(ranked, 1))
            yield from filter(None, map(self._fit, subset))
        yield from filter(None, map(self._fit, ranked))

    def _fit(self, row: int) -> tuple[HostState, Fit] | None:
        host = self.hosts.at(row)
        result = fit(host, self.ask)
        if isinstance(result, str):
            self.unfit[row] = result
            return None
        return host, result

    def _filter(self) -> Rows:
        hosts, ask, alive = self.hosts, self.ask, self.among.copy()
        for each in self.policy.filters:
            try:
                for rule in each.rules(hosts, ask, alive):
                    alive &= rule.passes
                    self.rules.append(rule)
            except RoostError:
                raise
            except Exception as error:
                raise failure_of(each.name, error) from error
        return alive.nonzero()[0]

    def _own_rows(self) -> list[int]:
        """The instance's current nodes that passed the filters, if the request prefers to stay on them."""
        move = self.ask.request.move
        if not (move and move.stay):
            return []
        own = self.hosts.mask_of([claim.node for claim in self.ask.held])
        return [int(row) for row in self.rows[own[self.rows]]]

    def _ranked(self) -> Iterator[int]:
        rows, rng, shuffle = self.rows, self.ask.chance, self.policy.shuffle
        weights = np.zeros(len(rows))
        for _, share in self.shares():
            weights += share
        for _ in range(min(_SCANS, len(rows))):
            best = weights.argmax()
            if shuffle:
                equals = (weights == weights[best]).nonzero()[0]
                best = equals[rng.randrange(len(equals))]
            yield rows.item(best)
            weights[best] = -np.inf
        if len(rows) > _SCANS:
            if shuffle:
                order = np.random.default_rng(rng.getrandbits(64)).permutation(len(rows))
                rows, weights = rows[order], weights[order]
            yield from rows[np.argsort(-weights, kind="stable")[: len(rows) - _SCANS]].tolist()
