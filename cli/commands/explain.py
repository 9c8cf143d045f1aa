"""Ask the scheduler what it would do, without holding anything."""

import uuid
from argparse import Namespace

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, Row, as_json, local_time, printable, table
from roost.cli.parsing.command import FORMAT, NOVA, Commands, arg, given_flags, nova_of
from roost.cli.parsing.shape_arguments import PLACING, placing_of
from roost.common.errors import InvalidInput, quoted

COMMANDS = Commands()

_BAR = 30
_QUESTIONS = {"boot": "boot", "unshelve": "be unshelved", "move": "migrate or be evacuated", "resize": "be resized"}
_MISSES: Columns = {"NEAREST": "node_name", "WHY NOT": "reason"}
_VICTIMS: Columns = {
    "WOULD EVICT": lambda row: row["name"] or row["instance"],
    "PROJECT": "project",
    "NODE": "node_name",
}


@COMMANDS.add(
    "explain",
    *PLACING,
    arg("--server", metavar="UUID", help="one of Nova's servers: why it did not boot, or where it could move"),
    arg("--node", help="also say how this node fares (admin)"),
    arg("--top", type=int, default=5, metavar="N", help="how many of the best nodes to show (default: 5)"),
    NOVA,
    FORMAT,
)
def explain(args: Namespace) -> int:
    """Say where an instance would go, or why it would be refused.

    It holds nothing, and exits 1 if the instance would be refused.
    """
    query = {"top": args.top} | ({} if args.node is None else {"node": args.node})
    if args.server is None:
        answer = Api().request("POST", ["explain"], placing_of(args), query | nova_of(args))
    else:
        answer = Api().get(
            "nova", "servers", _server_of(args), "explain", **query, **{"flavor": args.flavor} if args.flavor else {}
        )
    if args.format == "json":
        print(as_json(answer))
    else:
        if answer.get("over_quota"):
            outcome = [_sentence(answer["summary"]), *(_refusal(answer["refusal"]) if answer["refusal"] else ())]
        else:
            outcome = [
                *(_placement(answer) if answer["fits"] else _refusal(answer["refusal"], answer.get("cause"))),
                _quota(answer),
            ]
        _print(
            _server(answer.get("server")),
            *outcome,
            _standing(answer["standing"]),
            *(f"Note: {printable(each)}{'' if each.endswith('?') else '.'}" for each in answer["ignored"]),
        )
    return 0 if answer["fits"] else 1


@COMMANDS.add("capacity", *PLACING, NOVA, FORMAT)
def capacity(args: Namespace) -> None:
    """Count how many more of a shape fit, and say what runs out first."""
    answer = Api().request("POST", ["capacity"], placing_of(args), nova_of(args))
    if args.format == "json":
        print(as_json(answer))
        return
    if answer["refusal"]:
        verdict, *details = _refusal(answer["refusal"])
        room = [f"0 more fit. {verdict}", *details]
    elif not answer["exact"]:
        room = [f"At least {answer['fits']} more fit. Counting stopped at its bound."]
    else:
        count = f"{answer['fits']} more {'fits' if answer['fits'] == 1 else 'fit'}"
        room = [f"{count}.", table(answer["bottlenecks"], {"RUNS OUT": "what", "ON NODES": "nodes"})]
    more = answer.get("fits_by_preempting") or 0
    _print(*room, f"By evicting preemptible instances, {more} would fit." * (more > answer["fits"]), _quota(answer))


def _server_of(args: Namespace) -> str:
    if given := [flag for flag in given_flags(args, PLACING) if flag != "--flavor"]:
        raise InvalidInput(f"--server asks with the server's own request, so it takes --flavor, and not {given[0]}")
    try:
        return str(uuid.UUID(args.server.strip()))
    except ValueError:
        raise InvalidInput(
            f"--server takes the id that `openstack server list` shows, not {quoted(args.server)}"
        ) from None


def _server(server: Row | None) -> str:
    if server is None:
        return ""
    where = f" on {server['host']}" if server["host"] else ""
    lines = [f"{server['name']}, a {server['flavor']} of the project {server['project']}, is {server['state']}{where}."]
    if server["fault"]:
        lines.append(f"Its last fault, at {local_time(server['fault_at'])}: {server['fault']}")
    return "\n".join(map(printable, [*lines, f"If it were to {_QUESTIONS[server['question']]} now:"]))


def _quota(answer: Row) -> str:
    quota = answer.get("quota")
    return f"The quota allows {quota['fits']} more: {printable(quota['reason'])}." if quota else ""


def _sentence(text: str) -> str:
    return printable(f"{text[0].upper()}{text[1:]}.")


def _print(*paragraphs: str) -> None:
    print("\n\n".join(filter(None, paragraphs)))


def _placement(answer: Row) -> list[str]:
    parts = [_sentence(answer["summary"]), _funnel(answer)]
    if victims := answer.get("victims"):
        parts.append(table(victims, _VICTIMS))
    if best := answer["best"]:
        columns: Columns = {"PROVIDER": "name", "WOULD GIVE": "amounts", "PINNED CPUS": "pins"}
        gives = [
            {"name": name, "amounts": amounts, "pins": best[0]["pinned_cpus"] if "PCPU" in amounts else None}
            for name, amounts in best[0]["allocations"].items()
        ]
        parts += [_weights(best), table(gives, columns)]
    return parts


def _refusal(why: Row, cause: str | None = None) -> list[str]:
    if not why["nodes"]:
        return ["There are no nodes: no agent has registered one."]
    verdict = "No node has room for it now."
    if cause:
        verdict = _sentence(cause)
    elif why["placed"]:
        verdict = f"There is room for only {why['placed']} of those that were asked for together."
    elif why["never_fits"]:
        verdict = "No node can ever fit it, even empty and in service."
    elif why.get("gave_up"):
        verdict = "The search gave up: there are too many combinations of providers to try. A node may have room."
    return [verdict, _funnel(why), table(why["nearest"], _MISSES) if why["nearest"] else ""]


def _funnel(answer: Row) -> str:
    nodes = answer["nodes"]
    rows: list[Row] = [{"rule": "all nodes", "left": nodes, "lost": None}]
    for step in answer["steps"]:
        rows.append({**step, "lost": rows[-1]["left"] - step["left"] or None})
    return table(
        rows, {"RULE": "rule", "LOST": "lost", "LEFT": "left", "": lambda row: "#" * -(-_BAR * row["left"] // nodes)}
    )


def _weights(candidates: list[Row]) -> str:
    rows = [
        {"NODE": each["node_name"], "WEIGHT": f"{each['weight']:.3f}"}
        | {name: f"{share:.3f}" for name, share in each["shares"].items()}
        for each in candidates
    ]
    return table(rows, {key: key for key in rows[0]})


def _standing(standing: Row | None) -> str:
    if standing is None:
        return ""
    sentence = printable(f"{standing['node_name']} {standing['reason']}.")
    if not standing["candidate"]:
        return sentence
    return f"{sentence} Its rank is {standing['rank']}.\n{_weights([standing['candidate']])}"
