"""Chooses a node and its alternates for each instance of a request in turn."""

import contextlib
import itertools
from collections.abc import Callable, Sequence

from roost.sched.decision.batch import BatchDecision
from roost.sched.decision.policy import Policy
from roost.sched.decision.rank import Decision
from roost.sched.decision.refusal import no_valid_host
from roost.sched.fitting.node import Fit
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState, Mask
from roost.sched.request import Ask

Choices = Sequence[tuple[HostState, Fit]]


class Chooser:
    """With `is_batch`, the caller claims each chosen node before it asks again, and changes nothing else."""

    def __init__(self, cache: Cache, policy: Policy, among: Mask, *, is_batch: bool = False) -> None:
        self._cache = cache
        self._policy = policy
        self._among = among
        self._is_batch = is_batch
        self._last: tuple[BatchDecision, HostState] | None = None

    def choose(self, ask: Ask, placed: int = 0, *, with_shortages: bool = False) -> Choices:
        """Raises `NoValidHost`, with the explanation, if there is no node."""

        def refuse(decision: Decision) -> Choices:
            raise no_valid_host(decision, placed, with_shortages=with_shortages)

        return self._choose(ask, placed, refuse)

    def find(self, ask: Ask) -> Choices:
        """Empty if there is no node, which spares the cost of an explanation."""
        return self._choose(ask, 0, lambda decision: ())

    def _choose(self, ask: Ask, placed: int, otherwise: Callable[[Decision], Choices]) -> Choices:
        cache, policy = self._cache, self._policy
        if self._last and self._last[0].advance(self._last[1], ask) and (found := self._best(self._last[0])):
            return found
        for weigher in policy.weighers if policy.learns and (placed or not ask.budget.resumed) else ():
            weigher.observe(cache.hosts, ask)
        copies_disk = bool(ask.request.move and ask.request.move.copy_of)
        with cache.released_for(ask.instance, disk=not copies_disk) if ask.held else contextlib.nullcontext():
            decision = (BatchDecision if self._is_batch else Decision)(cache.hosts, policy, ask, self._among)
            return self._best(decision) or otherwise(decision)

    def _best(self, decision: Decision) -> Choices:
        found = list(itertools.islice(decision.fits(), 1 + self._policy.alternates))
        if found and isinstance(decision, BatchDecision):
            self._last = decision, found[0][0]
        return found
