"""`--wait`: when an instance has settled, and the progress line that is shown on a terminal."""

import shutil
import sys
import time
from collections.abc import Sequence

from roost.cli.output import Row, printable, warn

QUIET_S = 0.5
"""No progress line is shown for work that ends sooner than this."""
STALLED_S = 10.0


def is_settled(row: Row) -> bool:
    from roost.common.instances import InstanceState  # slow to import, and most commands never wait

    return not InstanceState(row["state"]).busy


class WaitLine:
    def __init__(self, total: int) -> None:
        self._total = total
        self._started_at = self._changed_at = time.monotonic()
        self._states: list[tuple[str, str]] = []
        self._shown = self._advised = False

    def show(self, waiting: Sequence[Row]) -> None:
        now = time.monotonic()
        if (states := [(row["id"], row["state"]) for row in waiting]) != self._states:
            self._states, self._changed_at = states, now
        if not sys.stderr.isatty() or now < self._started_at + QUIET_S:
            return
        first = waiting[0]
        if now > self._changed_at + STALLED_S and not self._advised and first["state"] != "waiting":
            self._advised = True
            warn(_advice(first))
        done = f"{self._total - len(waiting)} of {self._total} done; " if self._total > 1 else ""
        where = f" on {first['node']}" if first["node"] else ""
        if place := first.get("queue"):
            where = f" for {place['waits_for']}, at position {place['position']}"
        text = printable(f"[{now - self._started_at:.0f} s] {done}{first['name']} is {first['state']}{where}")
        print(text[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
        self._shown = True

    def clear(self) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._shown = False


def _advice(row: Row) -> str:
    if row["state"] == "scheduling" and row["reason"]:
        return f"{row['name']} {row['reason']}. Ctrl-C stops only the waiting."
    if row["state"] == "scheduling":
        whom = "a scheduler; `roost doctor` says whether one answers"
    elif row["state"] == "moving" or not row["node"]:
        whom = "its agents, which may be copying its disk; `roost node list` says whether one is down"
    else:
        whom = f"the agent of {row['node']}; `roost node show {row['node']}` says whether it is down"
    why = f" ({row['reason']})" if row["reason"] else ""
    return f"{row['name']}{why} is waiting for {whom}. Ctrl-C stops only the waiting."
