"""`roost-ipmitool`: runs ipmitool for a fence agent, with the password in its environment and not in its arguments."""

import os
import sys


def main() -> None:
    arguments, program = sys.argv[1:], os.environ.get("ROOST_IPMITOOL")
    if not program or "-P" not in arguments:
        raise SystemExit("roost-ipmitool is only for the fence agents that a conductor runs")
    place = arguments.index("-P")
    arguments[place : place + 2] = ["-E"]
    try:
        os.execv(program, [program, *arguments])
    except OSError as error:
        raise SystemExit(f"cannot run {program}: {error.strerror}") from None
