"""A build on a healthy node, with no dead agents and with many that each have an order, on RabbitMQ and MariaDB.

Everything has its shipped defaults. Each dead agent has a node with one instance, and the broker takes its messages
and delivers them to nobody. The builds and the dead agents' instances are of one project. It prints a Markdown table.
"""

import argparse
import contextlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import kombu

from bench.cloud import NODE, SHAPE, private_cloud
from bench.timing import say, seconds
from roost.common import bus
from roost.common.chunks import chunks
from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context
from roost.common.db.engine import Database
from roost.common.messaging import OsloBus
from roost.common.reports import Applicant, Registration, Report, Snapshot
from roost.conductor.state.store import InstanceStore
from roost.testing import wait_until
from tests.rig.ledger import new_id
from tests.rig.servers import MariaDB

REPORT_S = 10
BUILDS = 40
PAUSE_S = 0.2


def side_by_side(action, items):
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(action, items))


def fleet(name, nodes, own):
    return {"nodes": [{"name": name + "-{n}", "count": nodes, "resources": NODE | own}]}


def fill_doomed_nodes(cloud, agents):
    ids = []
    for number, some in enumerate(chunks(range(agents))):
        request = {"name": f"doomed{number}", "count": len(some), "resources": {"CUSTOM_DOOMED": 1}}
        ids += [row["id"] for row in cloud.api.post("instances", body=request)]
    assert {row["state"] for row in cloud.api.await_instances(ids)} == {"active"}
    return ids


def hand_over_and_die(cloud, via, store):
    """Each node of the agent `doomed` passes to an agent of its own, which reports once and is never heard again."""
    scheduler, context = SchedulerClient(via), Context()
    nodes = {node["id"]: node for node in cloud.api.get_all("nodes") if node["agent"] == "doomed"}
    agent = AgentClient(via, server="doomed")
    held = {each.claim.node: each for some in chunks(list(nodes)) for each in agent.get_holdings(context, some).held}
    specs, marker = [], ""
    while page := scheduler.get_node_specs(context, marker):
        specs += [spec for spec in page if spec.id in nodes]
        marker = page[-1].id
    cloud.daemons.pop("doomed").stop()
    with kombu.Connection(cloud.transport_url.replace("rabbit://", "amqp://")) as connection:
        unread = kombu.Queue("unread", channel=connection.channel(), queue_arguments={"x-queue-type": "quorum"})
        unread.queue_declare()
        for spec in specs:
            unread.bind_to(bus.EXCHANGE, f"{bus.AGENT}.{spec.name}")
    store.swap([(each, each.with_agent(each.home.node, each.home.node_name)) for each in store.on_nodes(list(nodes))])

    def take_over(spec):
        applicant = Applicant(spec.id, spec.name, nodes[spec.id]["epoch"])
        [grant] = scheduler.register_nodes(context, Registration(spec.name, REPORT_S, (applicant,)))
        snapshot = Snapshot(spec, grant.epoch, 1, (held[spec.id],))
        scheduler.update_resource_stats(Report(spec.name, new_id(), REPORT_S, 0, (snapshot,)))

    side_by_side(take_over, specs)


def measure(cloud, via, store, agents):
    api, numbers = cloud.api, count()

    def build():
        [row] = api.post("instances", body={"name": f"v{next(numbers)}", "resources": SHAPE | {"CUSTOM_HEALTHY": 1}})
        wait_until(lambda: api.get("instances", row["id"])["state"] == "active", 300)

    def builds():
        return [time.sleep(PAUSE_S) or seconds(build) for _ in range(BUILDS)]

    def down():
        return sum(node["state"] == "down" for node in api.get_all("nodes"))

    doomed = fill_doomed_nodes(cloud, agents)
    build()
    spans = {"none": builds()}
    hand_over_and_die(cloud, via, store)
    side_by_side(lambda key: api.delete("instances", key), doomed)
    spans[f"{agents}, just died"] = builds()
    say(down(), "nodes were down by the last of those builds")
    wait_until(lambda: time.sleep(1) or (down() == agents == len(store.awaited())), 600)
    time.sleep(5)  # the conductor notes that the last of them are down
    spans[f"{agents}, known to be down"] = builds()
    assert {row["state"] for row in api.look_up(doomed)} == {"deleting"}
    audit_s = seconds(lambda: api.get("audit"))
    print("| Dead agents | Median build | Against none | Slowest |\n|---|---|---|---|")
    for name, each in spans.items():
        median, ratio = statistics.median(each), statistics.median(each) / statistics.median(spans["none"])
        print(f"| {name} | {1000 * median:.0f} ms | {ratio:.1f} | {1000 * max(each):.0f} ms |")
    print(f"\nAn audit then takes {audit_s:.1f} s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=800)
    agents = parser.parse_args().agents
    with (
        private_cloud(MariaDB) as (cloud, _),
        contextlib.closing(OsloBus(url=cloud.transport_url)) as via,
        contextlib.closing(Database(cloud.database_url)) as database,
    ):
        cloud.add("agent", "doomed", fleet("doomed", agents, {"CUSTOM_DOOMED": 1}))
        cloud.start_all(fleet("healthy", 10, {"CUSTOM_HEALTHY": 1000}), agents + 10)
        measure(cloud, via, InstanceStore(database, time.time), agents)


if __name__ == "__main__":
    main()
