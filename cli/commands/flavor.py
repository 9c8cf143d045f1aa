"""Keep shapes under a name."""

from argparse import Namespace

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, print_list, print_one
from roost.cli.parsing.command import FORMAT, Commands, arg
from roost.cli.parsing.shape_arguments import AMOUNTS, KINDS, amounts_of, warn_of_ignored_specs

COMMANDS = Commands()

NAME = arg("name", metavar="NAME", help="the flavor's name")
KIND = arg("--kind", choices=KINDS, help="the kind of its instances, unless they are given another")
COLUMNS: Columns = {
    "NAME": "name",
    "KIND": lambda row: row.get("kind"),
    "RESOURCES": "resources",
    "PROPERTIES": "extra_specs",
}


@COMMANDS.add("flavor create", NAME, *AMOUNTS, KIND, FORMAT)
def create(args: Namespace) -> None:
    """Create a flavor."""
    body = {"name": args.name, "kind": args.kind, **amounts_of(args)}
    print_one(args, Api().post("flavors", body=body))
    warn_of_ignored_specs(body["extra_specs"])


@COMMANDS.add("flavor list", FORMAT)
def list_(args: Namespace) -> None:
    """List flavors."""
    print_list(args, Api().get("flavors"), COLUMNS)


@COMMANDS.add("flavor show", NAME, FORMAT)
def show(args: Namespace) -> None:
    """Show one flavor."""
    print_one(args, Api().get("flavors", args.name))


@COMMANDS.add("flavor delete", NAME)
def delete(args: Namespace) -> None:
    """Delete a flavor. Instances keep their own copy."""
    Api().delete("flavors", args.name)
