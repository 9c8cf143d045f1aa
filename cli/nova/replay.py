"""`roost nova replay`."""

import sys
import time
from collections.abc import Sequence

from roost.cli.output import Columns, as_json, counted, natural, table, warn
from roost.common import wire
from roost.sched.nova.settings import read_nova_conf
from roost.sched.nova.trial.replay import replay

EVERY_S = 5.0

_COLUMNS: Columns = {"SERVER": "id", "NAME": "name", "HOST": "host", "KIND": "kind", "CAUSE": "cause"}


def run_replay(paths: Sequence[str], *, is_json: bool) -> int:
    shown_at = time.monotonic()

    def progress(text: str) -> None:
        nonlocal shown_at
        if time.monotonic() > shown_at + EVERY_S:
            print(text, file=sys.stderr, flush=True)
            shown_at = time.monotonic()

    found = replay(read_nova_conf(paths), progress)
    found.stuck.sort(key=lambda each: (natural(each.host), natural(each.name)))
    for name, why in found.unread_cells.items():
        warn(f"the servers of the cell {name} were not tried: {why}")
    if is_json:
        print(as_json(wire.plain(found)))
    else:
        if found.stuck:
            print(table(wire.plain(found.stuck), _COLUMNS), end="\n\n")
        left_out = f" Nova does not move the {found.bare_metal} on bare metal." if found.bare_metal else ""
        print(f"{found.servers - len(found.stuck)} of {counted(found.servers, 'server')} could move.{left_out}")
    return 1 if found.stuck or found.unread_cells else 0
