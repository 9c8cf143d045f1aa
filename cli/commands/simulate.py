"""Try a policy on a trace."""

from argparse import Namespace

from roost.cli.command import CONFIG_FILE, FORMAT, Commands, arg, config_arguments
from roost.cli.output import print_one

COMMANDS = Commands()


@COMMANDS.add(
    "simulate",
    arg("--fleet", required=True, metavar="FILE"),
    arg("--trace", required=True, metavar="FILE"),
    CONFIG_FILE,
    FORMAT,
)
def simulate(args: Namespace) -> None:
    """Replay a trace on a fleet, through the scheduler's own decision code. It needs no daemon."""
    from roost.agent import overcommit
    from roost.agent.fleet import read_fleet
    from roost.cli.simulation.replay import replay
    from roost.cli.simulation.trace import read_trace
    from roost.common import config, wire

    conf = config.load(config_arguments(args), [overcommit.OPTIONS])
    print_one(args, wire.plain(replay(read_fleet(args.fleet), read_trace(args.trace), conf)))
