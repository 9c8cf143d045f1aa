"""Begins a drain or an evacuation, and follows its moves."""

import sys
from collections.abc import Sequence

from roost.cli.client.conductor import Api
from roost.cli.client.waiting import is_settled
from roost.cli.output import Row, printable

_ROUTES = {"drain": "drains", "evacuate": "evacuations"}


def depart(api: Api, what: str, nodes: Sequence[str], body: Row, *, wait: bool = False) -> list[Row]:
    """A departure for each instance. With `wait`, each has its outcome. `body` may name an aggregate."""
    if len(nodes) == 1 and "aggregate" not in body:
        rows = api.post("nodes", nodes[0], what, body=body)
    else:
        rows = api.post(_ROUTES[what], body={"nodes": list(nodes), **body})
    if wait:
        _follow(api, {row["instance"]: row for row in rows if row["operation"]})
        for node in members(api, nodes, body.get("aggregate")) if what == "drain" else ():
            rows += _still_claimed(api, node, rows)
    return list(rows)


def members(api: Api, nodes: Sequence[str], aggregate: str | None) -> Sequence[str]:
    return api.get("aggregates", aggregate)["nodes"] if aggregate else list(dict.fromkeys(nodes))


def _still_claimed(api: Api, node: str, departures: list[Row]) -> list[Row]:
    """What is on a drained node that no departure accounts for, such as a guest that was reported meanwhile."""
    named = {row["instance"] for row in departures}
    claims = [view["claim"] for view in api.get("nodes", node)["claims"] if view["state"] != "reserved"]
    return [
        {
            "instance": claim["instance"],
            "name": claim["id"],
            "operation": None,
            "destination": None,
            "fresh_disk": False,
            "node": node,
            "reason": f"the claim {claim['id']} has appeared meanwhile; drain again",
        }
        for claim in claims
        if claim["instance"] not in named
    ]


def _follow(api: Api, departures: dict[str, dict[str, object]]) -> None:
    """Wait for the moves. As each one ends, print its outcome and record it in `departures`."""
    ended: set[str] = set()

    def note(instance: Row) -> bool:
        if is_settled(instance) and instance["id"] not in ended:
            ended.add(instance["id"])
            field, text = ("reason", instance["reason"]) if instance["failed"] else ("destination", instance["node"])
            departures[instance["id"]][field] = text
            outcome = text if instance["failed"] else f"is on {text}"
            print(printable(f"[{len(ended)}/{len(departures)}] {instance['name']} {outcome}"), file=sys.stderr)
        return is_settled(instance)

    api.await_instances(list(departures), note)
