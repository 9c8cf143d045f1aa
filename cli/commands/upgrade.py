"""Prepare for an upgrade."""

from argparse import Namespace

from roost.cli.doctor.findings import report
from roost.cli.parsing.command import CONFIG_FILE, FORMAT, Commands, config_arguments

COMMANDS = Commands()


@COMMANDS.add("upgrade check", CONFIG_FILE, FORMAT)
def check(args: Namespace) -> int:
    """Say whether this release can run on the configuration, database and journal that are here. It changes nothing."""
    from roost.cli.doctor.upgrade import readiness

    return report(args, readiness(config_arguments(args)))
