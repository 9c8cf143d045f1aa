"""Write out what a cloud holds, in forms that other programs read."""

import sys
from argparse import Namespace

from roost.cli.client.conductor import Api
from roost.cli.output import warn
from roost.cli.parsing.command import NOVA, Commands
from roost.common.errors import NotFound

COMMANDS = Commands()


@COMMANDS.add("export fleet")
def fleet(args: Namespace) -> None:
    """Print the nodes, pools and aggregates as a fleet file, for `roost simulate --fleet`."""
    from roost.cli.export.fleet import fleet_text
    from roost.common import wire
    from roost.common.resources import NodeSpec, Seeds

    api = Api()
    nodes = wire.parse(api.get_all("fleet", "nodes"), list[NodeSpec], "the nodes")
    seeds = wire.parse(api.get("fleet", "seeds"), Seeds, "the pools and aggregates")
    print(fleet_text(nodes, seeds, warn), end="")


@COMMANDS.add("export trace", NOVA)
def trace(args: Namespace) -> None:
    """Print the history of requests as a trace file, for `roost simulate --trace`."""
    from roost.cli.export.trace import write_trace, write_trace_of_servers

    if _is_for_nova(api := Api(), args):
        write_trace_of_servers(api.each("nova", "servers", query={"deleted": True}), sys.stdout)
        return
    instances = api.get_all("instances")
    write_trace(api.each("events"), instances, sys.stdout)


@COMMANDS.add("export instances", NOVA)
def instances(args: Namespace) -> None:
    """Print what is on each node as an instance file, for `roost plan --instances`."""
    from roost.cli.export.instances import as_instances, write_instances

    if _is_for_nova(api := Api(), args):
        write_instances(
            as_instances(api.each("nova", "servers"), {node["name"] for node in api.each("nodes")}, warn), sys.stdout
        )
    else:
        write_instances(api.each("fleet", "instances"), sys.stdout)


def _is_for_nova(api: Api, args: Namespace) -> bool:
    try:
        return bool(args.nova or api.get("nova")["is_default"])
    except NotFound:  # a conductor of an earlier release
        return False
