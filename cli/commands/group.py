"""Keep instances together or apart with server groups."""

from argparse import Namespace

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, Row, in_natural_order, print_list, print_one, table
from roost.cli.parsing.command import FORMAT, Commands, arg

COMMANDS = Commands()

GROUP = arg("group", metavar="GROUP", help="a name or an id")
POLICIES = ["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]
_LINES: Columns = {
    **{key: key for key in ("name", "id", "project", "policy")},
    "max_server_per_host": lambda row: row["max_server_per_host"] if row["policy"] == "anti-affinity" else None,
    "domain": "domain",
    "instances": "instances",
}
_MEMBERS: Columns = {"NAME": "name", "INSTANCE": "instance", "NODE": "node"}


@COMMANDS.add(
    "group create",
    arg("name", metavar="NAME"),
    arg("--policy", required=True, choices=POLICIES),
    arg("--max-server-per-host", type=int, default=1, metavar="N", help="for anti-affinity (default: 1)"),
    arg("--domain", metavar="KEY", help="apply the policy to the values of this aggregate metadata, such as rack"),
    FORMAT,
)
def create(args: Namespace) -> None:
    """Create a group. Instances join it with `roost instance create --group`."""
    body = {key: getattr(args, key) for key in ("name", "policy", "max_server_per_host", "domain")}
    print_one(args, Api().post("groups", body=body), _LINES)


@COMMANDS.add("group list", FORMAT)
def list_(args: Namespace) -> None:
    """List groups."""
    columns = {key.upper(): source for key, source in _LINES.items()}
    print_list(args, in_natural_order(Api().get_all("groups")), columns)


@COMMANDS.add("group show", GROUP, FORMAT)
def show(args: Namespace) -> None:
    """Show one group, and where its members are."""
    api = Api()
    group = api.get("groups", args.group)
    print_one(args, group, _LINES)
    if group["members"] and args.format == "table":
        print(f"\n{table(_with_names(api, group['members']), _MEMBERS)}")


@COMMANDS.add("group delete", GROUP)
def delete(args: Namespace) -> None:
    """Delete a group. Its members keep to its policy, and no new one can join."""
    Api().delete("groups", args.group)


def _with_names(api: Api, members: list[Row]) -> list[Row]:
    names = {row["id"]: row["name"] for row in api.look_up([member["instance"] for member in members])}
    return in_natural_order([{**member, "name": names.get(member["instance"], "")} for member in members])
