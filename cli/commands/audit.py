"""Check that the cloud agrees with itself."""

from argparse import Namespace

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, Row, counted, print_one, table
from roost.cli.parsing.command import FORMAT, Commands, arg

COMMANDS = Commands()

_COLUMNS: Columns = {"DIFFERENCE": "kind", "NODE": "node", "CLAIM": "claim", "DETAIL": "detail"}


@COMMANDS.add(
    "audit",
    arg("--fix", action="store_true", help="first mend what is safe to mend; no guest is touched"),
    arg(
        "--destroy",
        metavar="CLAIM",
        help="first destroy the guest of a claim that no instance has; its disk goes to the trash",
    ),
    FORMAT,
)
def audit(args: Namespace) -> int:
    """Compare ledger, journals, guests and instances. It exits 0 only if they agree."""
    api = Api()
    if args.destroy:
        api.post("audit", "destroy", body={"claim": args.destroy})
    result = api.post("audit", "fix") if args.fix else api.get("audit")
    differences = result["differences"]
    if args.format == "json":
        print_one(args, result)
        return 1 if differences else 0
    if differences:
        print(table(differences, _COLUMNS), end="\n\n")
    for line in _advice(differences):
        print(line)
    compared = ", ".join(counted(result[f"{noun}s"], noun) for noun in ("node", "claim", "instance"))
    print(f"{compared}: {counted(len(differences), 'difference') if differences else 'all agree'}")
    return 1 if differences else 0


def _advice(differences: list[Row]) -> list[str]:
    """One line for each kind. Where differences of one kind need different advice, each line names its claims."""
    claims: dict[str, dict[str, list[str]]] = {}
    for each in differences:
        claims.setdefault(each["kind"], {}).setdefault(each.get("advice", ""), []).append(each["claim"] or "")
    return [
        f"{kind}{' ' + ', '.join(keys) if len(by_advice) > 1 else ''}: {advice}"
        for kind, by_advice in sorted(claims.items())
        for advice, keys in by_advice.items()
        if advice
    ]
