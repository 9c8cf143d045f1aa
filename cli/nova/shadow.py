"""`roost nova shadow`."""

import itertools
import json
import logging
import signal
import statistics
import sys
import threading
from collections import Counter, deque
from collections.abc import Sequence

from roost.cli.output import counted, local_time, printable, warn
from roost.common import wire
from roost.sched.nova.settings import read_nova_conf
from roost.sched.nova.trial.comparison import Comparison
from roost.sched.nova.trial.shadow import Shadow

MAX_TIMES = 100_000
"""The medians are of the last so many calls."""
MAX_HOSTS_SHOWN = 3

_VERDICTS = ("agree", "roost-refuses", "nova-refuses", "breaks-rule", "unseen")


class ShadowReport:
    def __init__(self, *, is_json: bool, shows_all: bool) -> None:
        self.differences = self.compared = 0
        self._is_json, self._shows_all = is_json, shows_all
        self._verdicts = Counter(dict.fromkeys(_VERDICTS, 0))
        self._times: deque[tuple[float, float]] = deque(maxlen=MAX_TIMES)

    def add(self, call: Comparison) -> None:
        self._verdicts[call.verdict] += 1
        self.differences += call.differs
        if call.nova_s is not None:
            self.compared += 1
            self._times.append((call.nova_s, call.roost_s))
        if call.differs or self._shows_all:
            print(json.dumps(wire.plain(call)) if self._is_json else _lines(call), flush=True)

    def finish(self, skipped: int, unreadable: int, deaf_s: float) -> None:
        self.differences += unreadable
        counts = {**self._verdicts, "unreadable": unreadable, "skipped": skipped}
        nova_s, roost_s = map(statistics.median, zip(*self._times, strict=True)) if self._times else (None, None)
        if self._is_json:
            print(
                json.dumps(
                    {"calls": sum(counts.values()), **counts, "nova_s": nova_s, "roost_s": roost_s, "deaf_s": deaf_s}
                )
            )
            return
        parts = ", ".join(f"{count} {verdict}" for verdict, count in counts.items() if count)
        print(f"{counted(sum(counts.values()), 'call')}{': ' * bool(parts)}{parts}.")
        if self._times:
            print(f"Median times: Nova {_time(nova_s)}, Roost {_time(roost_s)}.")
        if deaf_s:
            print(f"For {deaf_s:.0f} s it got no copies, so the calls of that time are missing.")


def run_shadow(paths: Sequence[str], report: ShadowReport, duration_s: float | None, calls: int | None) -> int:
    log = logging.getLogger("roost")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%F %T"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    with Shadow(read_nova_conf(paths)) as shadow:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: shadow.stop())
        if duration_s is not None:
            timer = threading.Timer(min(duration_s, threading.TIMEOUT_MAX), shadow.stop)
            timer.daemon = True
            timer.start()
        for why in shadow.mirror.hosts.failures.values():
            warn(why)
        if not shadow.has_scheduler:
            warn("no nova-scheduler listens on this broker's virtual host; name the files that it runs with")
        hosts = counted(len(shadow.mirror.cache.nodes), "host")
        print(f"Following nova-scheduler, with {hosts}. Ctrl-C stops, and sums up.", file=sys.stderr, flush=True)
        for call in itertools.islice(shadow.comparisons(), calls):
            report.add(call)
    report.finish(shadow.skipped, shadow.unreadable, shadow.deaf_s)
    missed_everything = not report.compared and (shadow.skipped or shadow.deaf_s or not shadow.has_scheduler)
    return 1 if report.differences or missed_everything else 0


def _lines(call: Comparison) -> str:
    servers = call.servers[0] + f" and {len(call.servers) - 1} more" * (len(call.servers) > 1)
    nova = "no answer seen" if call.nova_s is None else f"{_hosts(call.nova_hosts)} in {_time(call.nova_s)}"
    lines = [
        f"{local_time(call.at)} {call.verdict} {call.request_id} server {servers}, flavor {call.flavor}",
        f"    Nova: {nova}. Roost: {_hosts(call.roost_hosts)} in {_time(call.roost_s)}.",
        *[f"    {call.why}"] * bool(call.why),
    ]
    return "\n".join(map(printable, lines))


def _hosts(names: Sequence[str]) -> str:
    return ", ".join([*names[:MAX_HOSTS_SHOWN], *["..."] * (len(names) > MAX_HOSTS_SHOWN)]) or "refused"


def _time(seconds: float | None) -> str:
    return f"{1000 * (seconds or 0):.1f} ms" if (seconds or 0) < 1 else f"{seconds:.2f} s"
