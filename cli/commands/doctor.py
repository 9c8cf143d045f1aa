"""Check an installation."""

from argparse import Namespace
from typing import TYPE_CHECKING

from roost.cli.command import CONFIG_FILE, FORMAT, Commands, config_arguments
from roost.cli.output import print_list

if TYPE_CHECKING:
    from roost.cli.checkup import Finding

COMMANDS = Commands()


@COMMANDS.add("doctor", CONFIG_FILE, FORMAT)
def doctor(args: Namespace) -> int:
    """Check the database, schema, broker, daemons, agents and driver, and say how to mend each.

    With no configuration file, it checks the cloud at ROOST_URL.
    """
    from roost.cli.checkup import examine

    return report(args, examine(config_arguments(args)))


def report(args: Namespace, findings: "list[Finding]") -> int:
    rows = [finding._asdict() for finding in findings]
    print_list(args, rows, {"CHECK": "check", "RESULT": "result", "DETAIL": "detail", "WHAT TO DO": "advice"})
    return 1 if any(finding.result == "failed" for finding in findings) else 0
