"""Listing many instances through the conductor: the last page beside the first, and the conductor's memory."""

import argparse
import contextlib
import statistics
import time

from bench.cloud import SHAPE, private_cloud
from roost.common.claims import Claim
from roost.common.clients import PAGE
from roost.common.db.engine import Database
from roost.common.instances import InstanceState, Placing
from roost.common.requests import Selection
from roost.conductor.state.instance import Instance
from roost.conductor.state.store import InstanceStore
from tests.rig.ledger import new_id
from tests.rig.servers import PostgreSQL


def active(name):
    key, node = new_id(), new_id()
    claim = Claim(new_id(), key, node, {node: SHAPE})
    home = Selection(claim.id, node, "cn-1", claim.allocations, "agent", 1, 0, claim)
    return Instance(key, name, "default", "bench", "req", Placing(resources=SHAPE), InstanceState.ACTIVE, home=home)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=200)
    pages = parser.parse_args().pages
    with private_cloud(PostgreSQL) as (cloud, _):
        with contextlib.closing(Database(cloud.database_url)) as database:
            store = InstanceStore(database, time.time)
            for page in range(pages):
                store.add([active(f"vm-{page}-{n}") for n in range(PAGE)])
        conductor, spans, marker = cloud.add("conductor").expect(), [], ""
        before_mb = conductor.memory_mb
        for _ in range(pages):
            start = time.perf_counter()
            marker = cloud.api.get("instances", marker=marker, limit=PAGE)[PAGE - 1]["id"]
            spans.append(time.perf_counter() - start)
        first, last = statistics.median(spans[:10]), statistics.median(spans[-10:])
        print(f"{pages * PAGE:,} instances in {sum(spans):.1f} s; a page of {PAGE:,} takes {1000 * first:.0f} ms")
        print(f"the last pages take {last / first:.2f} times as long as the first")
        print(f"the conductor's memory: {before_mb:.0f} MB before, {conductor.memory_mb:.0f} MB after")


if __name__ == "__main__":
    main()
