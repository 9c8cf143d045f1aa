"""Writes what this release stores to a new folder here: `python -m tests.stored.make NAME`.

Do it once for each release that changes the schema, a record or the journal, and never change the folder afterwards.
"""

import contextlib
import json
import sqlite3
import sys
import tempfile
from pathlib import Path

from roost.cli.client.conductor import Api
from roost.common.context import Context
from roost.common.instances import Sizing
from roost.testing import Cloud

FILES = ("roost.sqlite", "agent/journal.sqlite", "agent/simulated.sqlite")
NODE = {"resources": {"VCPU": 8, "PCPU": 8, "MEMORY_MB": 16384}, "numa": {"cells": 2, "threads": 2}}
GPU = {"name": "gpu", "resources": {"PGPU": 1}, "traits": ["CUSTOM_A100"]}
FLEET = {
    "nodes": [{"name": "cn-{n}", "count": 2, "aggregates": ["rack-1"], "devices": [GPU], **NODE}],
    "pools": [{"name": "ceph", "resources": {"DISK_GB": 1000}, "aggregates": ["rack-1"]}],
    "aggregates": [{"name": "rack-1", "zone": "az1", "metadata": {"ssd": "true"}}],
}
LISTINGS = ("instances", "nodes", "pools", "aggregates", "groups", "flavors", "events")


def populate(cloud):
    api, small = Api(cloud.url, cloud.token), {"VCPU": 2, "MEMORY_MB": 1024, "DISK_GB": 10}
    api.post("flavors", body={"name": "small", "resources": small})
    api.post("groups", body={"name": "apart", "policy": "anti-affinity"})
    cloud.build("pinned", flavor="small", extra_specs={"hw:cpu_policy": "dedicated"}, group="apart", zone="az1")
    cloud.build("gpu", small | {"PGPU": 1}, group="apart")
    cloud.build("refused", {"VCPU": 99})
    for name in ("resized", "stopped", "deleted"):
        cloud.build(name, small)
    cloud.conductor.resize_instance(Context(), "resized", Sizing(resources={"VCPU": 3}))
    cloud.conductor.stop_instance(Context(), "stopped")
    cloud.delete("deleted")
    assert [cloud.settled(name).state for name in ("resized", "stopped")] == ["verify", "stopped"]
    api.post("nodes", "cn-2", "disable", body={"reason": "new disks"})
    assert cloud.audit() == []
    return {listing: api.get(listing) for listing in LISTINGS}


def main(name):
    target = Path(__file__).with_name(name)
    target.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        with Cloud(folder, FLEET, transport="local") as cloud:
            shown = {"fleet": FLEET, "listings": populate(cloud)}
        for file in FILES:
            with contextlib.closing(sqlite3.connect(Path(folder, file))) as stored:
                [version] = stored.execute("PRAGMA user_version").fetchone()
                lines = [*stored.iterdump(), f"PRAGMA user_version = {version};"]
            (target / f"{Path(file).stem}.sql").write_text("\n".join(lines) + "\n")
    (target / "shown.json").write_text(json.dumps(shown) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
