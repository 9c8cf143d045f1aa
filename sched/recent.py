"""The last few refusals of this scheduler, in memory, for the fleet page."""

import threading
from collections import deque

from roost.common import wire
from roost.common.errors import NoValidHost
from roost.common.insight import Refusal
from roost.common.requests import Explanation, Request

KEPT = 100


class RecentRefusals:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: deque[Refusal] = deque(maxlen=KEPT)

    def add(self, request: Request, request_id: str, error: NoValidHost, now: float) -> None:
        refusal = Refusal(
            now,
            request_id,
            request.project,
            len(request.instances),
            request.resources,
            request.flavor,
            error.message,
            wire.parse(error.explanation, Explanation, "the explanation"),
        )
        with self._lock:
            self._kept.appendleft(refusal)

    def newest_first(self) -> list[Refusal]:
        with self._lock:
            return list(self._kept)
