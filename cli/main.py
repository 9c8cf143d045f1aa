"""The entry point of `roost`."""

import sys
from collections.abc import Sequence

from roost.cli.commands import build_parser
from roost.cli.parsing.dispatch import run
from roost.common.daemon.concurrency import quiet_eventlet_import


def main(arguments: Sequence[str] | None = None) -> int:
    quiet_eventlet_import()
    return run(build_parser(), sys.argv[1:] if arguments is None else arguments)
