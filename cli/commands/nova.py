"""Prepare to serve a Nova."""

from argparse import Namespace

from roost.cli.doctor.findings import Finding, report
from roost.cli.parsing.command import FORMAT, Commands, arg

COMMANDS = Commands()


@COMMANDS.add("nova check", arg("files", nargs="+", metavar="NOVA_CONF", help="nova-scheduler's own files"), FORMAT)
def check(args: Namespace) -> int:
    """List what would differ if Roost took nova-scheduler's place. It reads Nova's databases, and changes nothing."""
    from roost.sched.nova.check import differences

    return report(args, [Finding(*difference) for difference in differences(args.files)])
