"""Judges a fault run, by comparing what users were told with what Roost shows and with what the machines hold."""

import collections
import itertools

from tests.system.storm_load import GROUPS


def unrest(api, load, machines):
    """The broken promises that Roost may still mend by itself."""
    rows, nodes, guests = load.look(api), api.get_all("nodes"), machines.guests()
    return [
        *(f"{key} was acknowledged and is gone" for key in load.alive - rows.keys()),
        *(f"{rows[key]['name']} was deleted and is {rows[key]['state']}" for key in load.deleted & rows.keys()),
        *(f"{key} has a guest and no instance" for key in guests.keys() - rows.keys()),
        *(problem for key in load.alive & rows.keys() for problem in _of_instance(rows[key], load, machines, guests)),
        *_shared_pins(guests),
        *_broken_policies(rows.values()),
        *(
            f"{node['name']} is past its capacity of {name}"
            for node in nodes
            for name, amount in node["used"].items()
            if amount > node["capacity"][name]
        ),
        *(f"{node['name']} is {node['state']}" for node in nodes if node["state"] != "up"),
        *map(str, api.get("audit")["differences"]),
    ]


def damage(daemons, discarded, machines):
    """The broken promises that no waiting mends."""
    trash = machines.local_trash()
    return [
        *(f"the old disk of {name} is not in the trash" for disk, name in discarded.items() if disk not in trash),
        *(f"{name} exited" for name, daemon in daemons.items() if daemon.process.poll() is not None),
        *(f"{name} logged a traceback: {line}" for name, daemon in daemons.items() for line in _traced(daemon.log)),
    ]


def _traced(log):
    """The line before each traceback."""
    lines = ["", *filter(None, log.splitlines())]
    return [before for before, line in itertools.pairwise(lines) if "Traceback" in line]


def _of_instance(row, load, machines, guests):
    if row["id"] in load.disks and row["state"] in ("active", "stopped"):
        return machines.problems(row, load.disks[row["id"]], guests)
    refused = row["id"] not in load.disks and row["state"] == "error" and row["reason"] and row["id"] not in guests
    return [] if refused else [f"{row['name']} is {row['state']} ({row['operation']}): {row['reason']}"]


def _shared_pins(guests):
    holders = collections.defaultdict(set)
    for claim in (guest.claim for own in guests.values() for guest in own):
        for cpu in claim.exclusive_cpus:
            holders[claim.node, cpu].add(claim.instance)
    return [
        f"CPU {cpu} of {node} is pinned by {sorted(keys)}" for (node, cpu), keys in holders.items() if len(keys) > 1
    ]


def _broken_policies(rows):
    for group, policy in GROUPS.items():
        nodes = [row["node"] for row in rows if row["group"] == group and row["node"]]
        if nodes and len(set(nodes)) != (1 if policy == "affinity" else len(nodes)):
            yield f"the group {group} is on {sorted(nodes)}"
