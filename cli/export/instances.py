"""Writes what is on each node as an instance file."""

import csv
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import TextIO

from roost.cli.export.trace import shape_cells
from roost.cli.output import Row, as_cell, counted, natural
from roost.cli.replay.instance_file import FORM
from roost.cli.replay.shape_table import MAX_COLUMNS
from roost.common.errors import TooLarge


def write_instances(instances: Iterable[Row], out: TextIO) -> None:
    """Columns that no row needs are left out."""
    placed = sorted(
        (each for each in instances if each["node"]), key=lambda e: (natural(e["node"]), natural(e["name"]))
    )
    groups: dict[tuple[str, str], dict[str, int]] = {}
    rows = [_cells(each, groups) | shape_cells(each["resources"], each["extra_specs"]) for each in placed]
    used, own = {heading for row in rows for heading in row}, (*FORM.required, *FORM.optional)
    headings = [name for name in own if name in used or name in ("node", "name")]
    headings += sorted(used - set(own), key=lambda name: (":" in name, name))
    if len(headings) > MAX_COLUMNS:
        raise TooLarge(f"the instances have {len(headings)} different keys, and a file at most {MAX_COLUMNS} columns")
    writer = csv.DictWriter(out, headings, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


def as_instances(servers: Iterable[Row], nodes: Collection[str], warn: Callable[[str], None]) -> list[Row]:
    """Nova's servers, of which several in a project may have one name. Those go by their ids."""
    placed = [each for each in servers if each["node"]]
    kept = [each for each in placed if each["resources"] and each["node"] in nodes]
    if left_out := sorted({each["id"] for each in placed} - {each["id"] for each in kept}):
        which = f"{counted(len(left_out), 'server')} whose host is gone or whose request cannot be read"
        warn(f"left out {which}, such as {left_out[0]}")
    names = Counter((each["project"], each["name"]) for each in kept)
    return [{**each, "name": each["id"] if names[each["project"], each["name"]] > 1 else each["name"]} for each in kept]


def _cells(instance: Row, groups: dict[tuple[str, str], dict[str, int]]) -> dict[str, str]:
    """`groups` numbers those that have had the same name in a project, one after another."""
    cells = {name: instance[name] for name in ("node", "name", "project", "kind", "zone", "pool")}
    if group := instance["group"]:
        name = group.get("name") or group["id"]
        namesakes = groups.setdefault((instance["project"], name), {})
        number = namesakes.setdefault(group["id"], len(namesakes) + 1)
        cells |= {"group": name if number == 1 else f"{name} ({number})", "policy": group["policy"]}
        cells |= {"domain": group.get("domain"), "max_per_node": group.get("max_server_per_host")}
    cells["immovable"] = "true" if instance["immovable"] else None
    return {name: as_cell(str(value)) for name, value in cells.items() if value}
