"""One request's budget of search steps, over all nodes, and what its search has found so far (rule 35)."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from roost.sched.ledger.columns import Interrupted
from roost.sched.ledger.hosts import Hosts, Mask

REQUEST_STEPS = 100_000
"""A step is one provider tried for one request group. Only work that finds no fit is counted."""


class Budget:
    def __init__(self) -> None:
        self.resumable = False
        self.resumed = False
        self.steps = REQUEST_STEPS
        self.forget_nodes()

    def forget_nodes(self) -> None:
        self.cut_short = 0
        """How many nodes' searches have run out of steps. Each of those nodes may have had room."""
        self.unfit: dict[str, str] = {}
        """By node, why it does not fit. More instances of the request cannot make it fit."""
        self.unfit_alike: dict[bytes, str] = {}
        """Like `unfit`, but by equivalence key, and only for long searches."""
        self._mask: Mask | None = None
        self._masked = 0
        self._hosts: Hosts | None = None

    def mask_of_unfit(self, hosts: Hosts) -> Mask:
        if self._mask is None or len(self._mask) != hosts.size or hosts is not self._hosts:
            self._mask, self._masked, self._hosts = hosts.mask_of(()), 0, hosts
        if self._masked < len(self.unfit):
            self._mask |= hosts.mask_of(list(islice(reversed(self.unfit), len(self.unfit) - self._masked)))
            self._masked = len(self.unfit)
        return self._mask

    @contextmanager
    def resuming(self) -> Iterator[None]:
        """The search may be interrupted within the block, since the caller keeps this budget for the job's next run."""
        self.resumable = True
        try:
            yield
        except Interrupted:
            self.resumed = True
            raise
