"""Check that the cloud agrees with itself."""

from argparse import Namespace

from roost.cli.api import Api
from roost.cli.command import FORMAT, Commands
from roost.cli.output import print_one, table

COMMANDS = Commands()


@COMMANDS.add("audit", FORMAT)
def audit(args: Namespace) -> int:
    """Compare ledger, journals, guests and instances. It exits 0 only if they agree."""
    result = Api().get("audit")
    differences = result["differences"]
    if args.format == "json":
        print_one(args, result)
    else:
        if differences:
            print(table(differences, {"DIFFERENCE": "kind", "NODE": "node", "CLAIM": "claim", "DETAIL": "detail"}))
        verdict = f"{len(differences)} differences" if differences else "all agree"
        print(f"{result['nodes']} nodes, {result['claims']} claims, {result['instances']} instances: {verdict}")
    return 1 if differences else 0
