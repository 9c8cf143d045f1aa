"""One piece of work in a batch: how it is run, answered and logged."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from roost.common.claims import ClaimState
from roost.common.errors import Busy, RoostError
from roost.common.logs import event
from roost.sched.ledger.cache import Cache, Change
from roost.sched.ledger.columns import Interrupted
from roost.sched.ledger.records import ClaimRecord
from roost.sched.ledger.store import check_loadable
from roost.sched.loop.time_slice import TimeSlice

LOG = logging.getLogger("roost.sched.loop")  # the name that operators filter on: see docs/operations.md

SHORT_INSTANCES = 10


@dataclass(slots=True)
class Job:
    work: Callable[[Cache], Any]
    request_id: str
    expires: float = math.inf
    """On the loop's monotonic clock."""
    reply: Future[Any] | None = None
    instances: int = 0
    project: str = ""
    resumable: bool = False
    """It may be interrupted, as long as it has changed nothing, and run again later."""
    number: int = 0
    was_interrupted: bool = False
    result: Any = None
    error: RoostError | None = None
    changes: Sequence[Change] = ()

    @property
    def is_long(self) -> bool:
        return self.was_interrupted or self.instances > SHORT_INSTANCES

    @property
    def has_more_pieces(self) -> bool:
        """Ask it of a write that has run."""
        return self.resumable and self.result is None and not self.error

    def execute(self, cache: Cache, now: float, slice_: TimeSlice | None = None) -> bool:
        """If the work fails, only its own changes are rolled back. Returns False if it was interrupted."""
        mark, turn = len(cache.changes), cache.hosts.turn
        turn.project = self.project
        if slice_ and self.resumable:
            turn.is_over = lambda: len(cache.changes) == mark and slice_.must_pause()
            turn.must_commit = slice_.must_commit
        self.result = self.error = None  # it may have run before, in a batch whose commit lost
        try:
            if now > self.expires:
                raise Busy("the caller had stopped waiting")
            self.result = self.work(cache)
            check_loadable(cache.changes[mark:])
        except Interrupted:
            self.was_interrupted = True
            return False
        except RoostError as error:
            self.error = error.with_traceback(None)
        except Exception:
            LOG.exception("a request failed request=%s", self.request_id)
            self.error = RoostError(f"the scheduler failed unexpectedly; its log has more under {self.request_id}")
        finally:
            turn.end()
        if self.error:
            cache.roll_back(mark)
        self.changes = cache.changes[mark:]
        return True

    def answer(self) -> None:
        if self.reply and self.error:
            self.reply.set_exception(self.error)
        elif self.reply:
            self.reply.set_result(self.result)
        elif self.error:
            event(LOG, "ignored a report", logging.WARNING, request=self.request_id, cause=self.error.message)

    def claim_events(self, cache: Cache) -> Iterator[tuple[str, dict[str, str]]]:
        """What became of each claim whose state has changed, with the fields of its log line."""
        for _, _, old, new in self.changes:
            record = new or old
            if not isinstance(record, ClaimRecord):
                continue
            if isinstance(old, ClaimRecord) and new and old.state is record.state:
                continue
            if new:
                what = str(record.state)
            else:
                what = "lapsed" if record.state is ClaimState.RESERVED and not self.request_id else "released"
            claim = record.claim
            node = cache.providers.get(claim.node)
            request = self.request_id or claim.request_id
            name = node.name if node else ""
            fields = {"request": request, "instance": claim.instance, "claim": claim.id, "node": name}
            fields["project"], fields["user"] = claim.project, claim.user
            yield what, fields
