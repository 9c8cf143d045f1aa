"""What a handler is given and what it returns. A microversion is its minor number: 39 is 1.39."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import falcon
import msgspec

from roost.common import wire
from roost.common.chunks import chunks
from roost.common.context import Context, Role
from roost.common.http.app import read_body
from roost.sched.api.query import Query
from roost.sched.ledger.cache import Cache
from roost.sched.loop.scheduler import Scheduler

T = TypeVar("T")

LATEST = 39
MAX_BODY_BYTES = 4 * 1024 * 1024
MAX_JOBS = 32
"""How much of the loop's queue this API may fill. The rest is kept for `select_destinations`."""
_PIECE = 250

ADMINS = frozenset({Role.ADMIN})
READERS = ADMINS | {Role.READER, Role.AUDITOR}
EVERYONE = frozenset(Role)


@dataclass(frozen=True)
class Shared:
    """What all requests to one scheduler have in common."""

    scheduler: Scheduler
    jobs: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(MAX_JOBS))
    cpu_lock: threading.Lock = field(default_factory=threading.Lock)
    """A lock for long work off the loop. Every busy thread slows the loop, so only one runs at a time."""


@dataclass(frozen=True)
class Call:
    shared: Shared
    request: falcon.Request
    caller: Context
    version: int
    now: float

    def read(self, work: Callable[[Cache], T]) -> T:
        with self.shared.jobs:
            return self.shared.scheduler.loop.read(self.caller, work)

    def write(self, work: Callable[[Cache], T]) -> T:
        with self.shared.jobs:
            return self.shared.scheduler.loop.write(self.caller, work)

    def in_pieces(self, items: Sequence[T], show: Callable[[Sequence[T]], list[Any] | dict[str, Any]]) -> msgspec.Raw:
        """The JSON of `show(items)`, encoded in chunks. One long call would hold the GIL and stop other threads."""
        pieces = []
        for some in chunks(items, _PIECE):
            with self.shared.cpu_lock:
                pieces.append(msgspec.json.encode(show(some))[1:-1])
        brackets = msgspec.json.encode(show(()))
        return msgspec.Raw(brackets[:1] + b",".join(pieces) + brackets[1:])

    def query(self, **since: int) -> Query:
        """The parsed query string. `since` gives each allowed parameter and its first microversion."""
        query = Query(self.request.query_string, self.version)
        query.allow(since)
        return query

    def body(self, kind: type[T]) -> T:
        request = self.request
        if (request.content_type or "").partition(";")[0].strip().lower() != falcon.MEDIA_JSON:
            raise falcon.HTTPUnsupportedMediaType(description="send the body with Content-Type: application/json")
        return wire.decode(read_body(request, MAX_BODY_BYTES), kind, "the body")


class Reply(NamedTuple):
    body: Any = None
    status: int = 200
    modified: float = 0
    """The time for the Last-Modified header, or 0 if it is unknown."""
    headers: Mapping[str, str] = {}


DONE = Reply(status=204)
