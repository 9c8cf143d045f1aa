"""Ask the scheduler what it would do, without holding anything."""

from argparse import Namespace

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, Row, as_json, printable, table
from roost.cli.parsing.command import FORMAT, Commands, arg
from roost.cli.parsing.shape_arguments import PLACING, placing_of

COMMANDS = Commands()

_BAR = 30
_MISSES: Columns = {"NEAREST": "node_name", "WHY NOT": "reason"}
_VICTIMS: Columns = {
    "WOULD EVICT": lambda row: row["name"] or row["instance"],
    "PROJECT": "project",
    "NODE": "node_name",
}


@COMMANDS.add(
    "explain",
    *PLACING,
    arg("--node", help="also say how this node fares (admin)"),
    arg("--top", type=int, default=5, metavar="N", help="how many of the best nodes to show (default: 5)"),
    FORMAT,
)
def explain(args: Namespace) -> int:
    """Say where an instance would go, or why it would be refused.

    It holds nothing, and exits 1 if the instance would be refused.
    """
    query = {"top": args.top} | ({} if args.node is None else {"node": args.node})
    answer = Api().request("POST", ["explain"], placing_of(args), query)
    if args.format == "json":
        print(as_json(answer))
    else:
        if answer.get("over_quota"):
            outcome = [_sentence(answer["summary"]), *(_refusal(answer["refusal"]) if answer["refusal"] else ())]
        else:
            outcome = [*(_placement(answer) if answer["fits"] else _refusal(answer["refusal"])), _quota(answer)]
        _print(*outcome, _standing(answer["standing"]), *(f"Note: {printable(each)}." for each in answer["ignored"]))
    return 0 if answer["fits"] else 1


@COMMANDS.add("capacity", *PLACING, FORMAT)
def capacity(args: Namespace) -> None:
    """Count how many more of a shape fit, and say what runs out first."""
    answer = Api().post("capacity", body=placing_of(args))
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


def _refusal(why: Row) -> list[str]:
    if not why["nodes"]:
        return ["There are no nodes: no agent has registered one."]
    verdict = "No node has room for it now."
    if why["never_fits"]:
        verdict = "No node can ever fit it, even empty and in service."
    elif why.get("gave_up"):
        verdict = "The search gave up: there are too many combinations of providers to try. A node may have room."
    return [verdict, _funnel(why), table(why["nearest"], _MISSES)]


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
