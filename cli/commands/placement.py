"""Copy providers and allocations between a Placement and Roost."""

import contextlib
import os
from argparse import Namespace

from roost.cli.client.endpoint import ApiEndpoint
from roost.cli.output import as_json, warn
from roost.cli.parsing.command import FORMAT, Commands, arg
from roost.common.errors import InvalidInput

COMMANDS = Commands()

MAX_PROBLEMS_SHOWN = 20
ARGUMENTS = (
    arg("url", metavar="URL", help="of the Placement; its token is OS_TOKEN, or admin if that is not set"),
    arg("--view-url", metavar="URL", help="of Roost's Resource View API (default: ROOST_VIEW_URL)"),
    FORMAT,
)


@COMMANDS.add("import placement", *ARGUMENTS)
def import_(args: Namespace) -> int:
    """Copy a running Placement into Roost, and verify that every usage is equal.

    It can be run again. On Placement's providers, it removes the consumers that Placement does not have.
    """
    return _copy(args, into_roost=True)


@COMMANDS.add("export placement", *ARGUMENTS)
def export(args: Namespace) -> int:
    """Copy Roost's ledger into a running Placement, and verify that every usage is equal.

    It can be run again. On Roost's providers, it removes the consumers that Roost does not have.
    """
    return _copy(args, into_roost=False)


def _copy(args: Namespace, *, into_roost: bool) -> int:
    from roost.cli.placement.client import PlacementClient
    from roost.cli.placement.copy import PlacementCopy
    from roost.common.wire import plain

    environ = os.environ
    if not (view_url := args.view_url or environ.get("ROOST_VIEW_URL")):
        raise InvalidInput("set ROOST_VIEW_URL, or give --view-url: it is the scheduler's [scheduler] bind, as a URL")
    token, authorities = environ.get("OS_TOKEN") or "admin", environ.get("OS_CACERT") or None
    placement = PlacementClient(ApiEndpoint(args.url, "the URL", token, "OS_TOKEN", authorities))
    roost = PlacementClient(
        ApiEndpoint(view_url, "the Resource View's URL", environ.get("ROOST_TOKEN", ""), "ROOST_TOKEN")
    )
    with contextlib.closing(placement), contextlib.closing(roost):
        outcome = (PlacementCopy(placement, roost) if into_roost else PlacementCopy(roost, placement)).run()
    for problem in outcome.problems[:MAX_PROBLEMS_SHOWN]:
        warn(problem)
    verdict = "every usage is equal"
    if outcome.problems:
        verdict = f"problems: {len(outcome.problems)}; if the source changed meanwhile, run this again"
    summary = (
        f"providers: {outcome.providers}; consumers: {outcome.consumers} "
        f"({outcome.written} written, {outcome.removed} removed); {verdict}"
    )
    print(as_json(plain(outcome)) if args.format == "json" else summary)
    return 1 if outcome.problems else 0
