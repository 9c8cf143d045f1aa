"""Check that the cloud agrees with itself."""

from argparse import Namespace

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, counted, print_one, table
from roost.cli.parsing.command import FORMAT, Commands, arg

COMMANDS = Commands()

_COLUMNS: Columns = {"DIFFERENCE": "kind", "NODE": "node", "CLAIM": "claim", "DETAIL": "detail"}
_FIX = "`roost audit --fix` has the agent report again"
ADVICE = {
    "agent-unreachable": "start that agent; if its machine is off for good, `roost node fence` and `evacuate`",
    "unclaimed-reservation": "it lapses by itself within a few report intervals",
    "not-in-journal": _FIX,
    "not-in-ledger": _FIX,
    "ledger-differs": _FIX,
    "guest-unclaimed": _FIX,
    "guest-missing": "bring the guest back on its node, or `roost instance delete`",
    "instance-without-claim": "it no longer runs there: `roost instance delete`",
    "claim-without-instance": "it stays counted and running until `roost audit --destroy CLAIM`",
}


@COMMANDS.add(
    "audit",
    arg("--fix", action="store_true", help="first mend what is safe to mend; no guest is touched"),
    arg("--destroy", metavar="CLAIM", help="first destroy the guest of a claim that no instance has"),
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
    for kind in sorted({difference["kind"] for difference in differences} & ADVICE.keys()):
        print(f"{kind}: {ADVICE[kind]}")
    compared = ", ".join(counted(result[f"{noun}s"], noun) for noun in ("node", "claim", "instance"))
    print(f"{compared}: {counted(len(differences), 'difference') if differences else 'all agree'}")
    return 1 if differences else 0
