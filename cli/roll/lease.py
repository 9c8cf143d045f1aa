"""A roll's stored progress, which this run has to itself for as long as it keeps saving it."""

import contextlib
import threading
import time
import uuid

from roost.cli.client.conductor import Api
from roost.cli.output import warn
from roost.common import wire
from roost.common.daemon.threads import spawn
from roost.common.errors import Conflict, RoostError
from roost.common.planning.rolls import LEASE_S, Roll, RollProgress


class RollLease:
    def __init__(self, api: Api, aggregate: str) -> None:
        """If another run has the roll, this waits for long enough to tell whether that one has died."""
        self._api, self._runner = api, str(uuid.uuid4())
        self._saving, self._released = threading.Lock(), threading.Event()
        self.roll = self._take(aggregate)
        self.progress = self.roll.progress
        spawn(self._keep)

    def save(self, progress: RollProgress | None = None, *, release: bool = False) -> None:
        """Raises `Conflict` if another run has taken the roll over."""
        with self._saving:
            if self._released.is_set():
                return
            self.progress = progress or self.progress
            if release:
                self._released.set()
            body = {"runner": self._runner, "progress": wire.plain(self.progress), "release": release}
            self._api.request("PUT", ("aggregates", self.roll.aggregate, "roll"), body)

    def _take(self, aggregate: str) -> Roll:
        start, has_warned = time.monotonic(), False
        while True:
            try:
                answer = self._api.post("aggregates", aggregate, "roll", body={"runner": self._runner})
                return wire.parse(answer, Roll, "the roll")
            except Conflict as error:
                if time.monotonic() - start > LEASE_S + 1:
                    raise
                if not has_warned:
                    warn(f"{error.message}; waiting {LEASE_S:.0f} s, in case it has died")
                has_warned = True
                time.sleep(0.5)

    def _keep(self) -> None:
        while not self._released.wait(LEASE_S / 5):
            with contextlib.suppress(RoostError):  # the roll's own next save fails too, and stops it
                self.save()
