"""Reserves a slow batch over several commits, so that other projects are served in between.

It is still all or none when it is answered. The last piece finds every claim in the ledger, or else withdraws the
earlier pieces in the commit that refuses. If the caller has gone meanwhile, they lapse like any reservation, and a
repeat of the request goes on from them.
"""

import random

from roost.common.claims import ClaimState
from roost.common.errors import RoostError
from roost.common.requests import Request, Selection
from roost.sched.budget import Budget
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.claims.reserve import reserve_each
from roost.sched.decision.policy import Policy
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.columns import Interrupted


class PiecewiseRequest:
    def __init__(self, policy: Policy, request: Request, request_id: str, rng: random.Random) -> None:
        self._policy = policy
        self._request = request
        self._request_id = request_id
        self._rng = rng
        self._budget = Budget()
        self._earlier: dict[str, list[Selection]] = {}
        """The answers of earlier pieces, by claim."""

    def reserve_piece(self, cache: Cache, now: float) -> list[list[Selection]] | RoostError | None:
        """None if more is left to do. An error is returned, and not raised, if there are changes to commit with it."""
        if lost := [key for key, answer in self._earlier.items() if not _is_in(cache, answer[0])]:
            self._budget.forget_nodes()  # a commit was lost, so those nodes have room again
            for key in lost:
                del self._earlier[key]
        mark = len(cache.changes)
        try:
            return self._reserve(cache, now)
        except RoostError as error:
            self._budget = Budget()
            if not self._earlier:
                raise
            cache.roll_back(mark)
            for key in self._earlier:
                if cache.claims[key].state is ClaimState.RESERVED:
                    advance(cache, ClaimEvent.WITHDRAW, cache.claims[key])
            return error.with_traceback(None)

    def _reserve(self, cache: Cache, now: float) -> list[list[Selection]] | None:
        answers: list[list[Selection]] = []
        made: dict[str, list[Selection]] = {}
        count, turn, changes = len(self._request.instances), cache.hosts.turn, len(cache.changes)
        each = reserve_each(cache, self._policy, self._request, self._request_id, now, self._rng, self._budget)
        try:
            with self._budget.resuming():
                for answer in each:
                    answers.append(self._earlier.get(answer[0].claim, answer))
                    if len(cache.changes) > changes and len(answers) < count:
                        made[answer[0].claim], changes = answer, len(cache.changes)
                        turn.is_over = turn.must_commit  # from here on, an interruption ends the piece
                        turn.pause()
        except Interrupted:
            if not made:
                raise
            self._earlier |= made
            return None
        self._budget = Budget()  # if the commit is lost, this runs again on another ledger
        return answers


def _is_in(cache: Cache, selection: Selection) -> bool:
    record = cache.claims.get(selection.claim)
    return record is not None and record.claim == selection.decision
