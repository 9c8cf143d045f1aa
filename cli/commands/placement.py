"""Copy providers and allocations between a Placement and Roost."""

import contextlib
import os
from argparse import Namespace
from typing import TYPE_CHECKING

from roost.cli.client.endpoint import ApiEndpoint
from roost.cli.output import as_json, warn
from roost.cli.parsing.command import FORMAT, Commands, arg
from roost.common.errors import Conflict, InvalidInput

if TYPE_CHECKING:
    from roost.cli.placement.copy import CopyPlan

COMMANDS = Commands()

MAX_PROBLEMS_SHOWN = 20
ARGUMENTS = (
    arg("url", metavar="URL", help="of the Placement; its token is OS_TOKEN, or admin if that is not set"),
    arg("--view-url", metavar="URL", help="of Roost's Resource View API (default: ROOST_VIEW_URL)"),
    arg("--dry-run", action="store_true", help="list the consumers that would change, and providers to be deleted"),
    arg("--force", action="store_true", help="go on if the target is in use, and replace its providers of equal names"),
    FORMAT,
)


@COMMANDS.add("import placement", *ARGUMENTS)
def import_(args: Namespace) -> int:
    """Copy a running Placement into Roost, and verify that every usage is equal.

    It can be run again. On Placement's providers, it removes the consumers that Placement does not have.
    A provider that Placement has made again under the same name takes the place of the old one.
    It stops if Roost's consumers have changed since the last copy, as they do once Roost has taken over.
    """
    return _copy(args, into_roost=True)


@COMMANDS.add("export placement", *ARGUMENTS)
def export(args: Namespace) -> int:
    """Copy Roost's ledger into a running Placement, and verify that every usage is equal.

    It can be run again. On Roost's providers, it removes the consumers that Roost does not have.
    A provider that Roost has made again under the same name takes the place of the old one.
    It stops if Placement's consumers have changed since the last copy, as they do while Placement is in use.
    """
    return _copy(args, into_roost=False)


def _copy(args: Namespace, *, into_roost: bool) -> int:
    from roost.cli.placement.client import PlacementClient
    from roost.cli.placement.copy import PlacementCopy
    from roost.common.wire import plain

    environ, target_name = os.environ, "Roost" if into_roost else "Placement"
    if not (view_url := args.view_url or environ.get("ROOST_VIEW_URL")):
        raise InvalidInput("set ROOST_VIEW_URL, or give --view-url: it is the scheduler's [scheduler] bind, as a URL")
    token, authorities = environ.get("OS_TOKEN") or "admin", environ.get("OS_CACERT") or None
    placement = PlacementClient(ApiEndpoint(args.url, "the URL", token, "OS_TOKEN", authorities))
    roost = PlacementClient(
        ApiEndpoint(view_url, "the Resource View's URL", environ.get("ROOST_TOKEN", ""), "ROOST_TOKEN")
    )
    with contextlib.closing(placement), contextlib.closing(roost):
        source, target = (placement, roost) if into_roost else (roost, placement)
        copy = PlacementCopy(source, target, roost, force=args.force)
        plan = copy.plan()
        if args.dry_run:
            print(as_json(plain(plan)) if args.format == "json" else _listed(plan))
        if plan.target_in_use and not args.force:
            raise Conflict(_why_it_stops(plan, target_name))
        if args.dry_run:
            return 0
        outcome = copy.run()
    for problem in outcome.problems[:MAX_PROBLEMS_SHOWN]:
        warn(problem)
    verdict = "every usage is equal"
    if plan.contested:
        warn(_why_they_stay(plan, target_name))
    if outcome.problems:
        advice = "" if plan.contested else "; if the source changed meanwhile, run this again"
        verdict = f"problems: {len(outcome.problems)}{advice}"
    deleted = f" ({outcome.deleted_providers} outdated deleted)" if outcome.deleted_providers else ""
    summary = (
        f"providers: {outcome.providers}{deleted}; consumers: {outcome.consumers} "
        f"({outcome.written} written, {outcome.removed} removed); {verdict}"
    )
    print(as_json(plain(outcome)) if args.format == "json" else summary)
    return 1 if outcome.problems else 0


def _listed(plan: "CopyPlan") -> str:
    changes = {"add": plan.to_add, "change": plan.to_change, "remove": plan.to_remove}
    lines = [f"would {verb} consumer {key}" for verb, keys in changes.items() for key in keys]
    lines += [f"would delete provider {key} ({name})" for key, name in plan.providers_to_delete.items()]
    lines += [f"would delete provider {key} ({name}) only with --force" for key, name in plan.contested.items()]
    return "\n".join([*lines, f"providers: {plan.providers}; consumers: {plan.consumers}; nothing was written"])


def _why_they_stay(plan: "CopyPlan", target: str) -> str:
    names = sorted(plan.contested.values())
    shown = ", ".join(names[:MAX_PROBLEMS_SHOWN]) + (", and more" if len(names) > MAX_PROBLEMS_SHOWN else "")
    return (
        f"{target} keeps providers that are in the way of the source's, since they may be newer: {shown}. "
        "--force deletes them with their consumers, and --dry-run --force lists those. "
        "To keep one, or if an agent reports it, rename it on either side"
    )


def _why_it_stops(plan: "CopyPlan", target: str) -> str:
    return (
        f"{target} seems to be in use: its consumers are not as an import or export left them. This would remove "
        f"{len(plan.to_remove)}, change {len(plan.to_change)} and add {len(plan.to_add)} of them, so nothing was "
        "written. --dry-run lists them, and --force goes on"
    )
