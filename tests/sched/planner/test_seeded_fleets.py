"""On seeded fleets, plans apply cleanly, and `plan lose` and a drain agree with brute force."""

import itertools
import random
import time

import pytest
from msgspec.structs import replace

from roost.common.context import Context
from roost.common.errors import NoValidHost
from roost.common.instances import Operation
from roost.conductor.state.store import InstanceStore
from roost.conductor.workflows import move
from roost.conductor.workflows.move_request import request_of
from roost.conductor.workflows.obstacles import move_state_of
from roost.sched.claims.reserve import select_together
from tests.rig.ledger import new_id
from tests.sched.planner.fleets import filled_cloud, homes

GOALS = (
    ("room", "--vcpus", 10, "--ram", "8G", "--disk", 10),
    ("room", "--vcpus", 4, "--ram", "1G", "--property", "hw:cpu_policy=dedicated"),
    ("room", "--vcpus", 2, "--resource", "PGPU=1", "--property", "resources1:PGPU=1"),
    ("consolidate",),
    ("balance",),
)


def seeds(quick, in_all):
    return [pytest.param(seed, marks=[pytest.mark.long] * (seed >= quick)) for seed in range(in_all)]


@pytest.mark.parametrize("seed", seeds(0, 12))
def test_every_plan_applies_cleanly_and_a_second_is_empty(start, cli, seed):
    cloud, made = filled_cloud(start, seed, nodes=12, builds=50), 0
    for goal in random.Random(seed).sample(GOALS, len(GOALS)):
        where, plan = homes(cloud), cli(cloud, "plan", *goal, "-f", "json").json
        assert homes(cloud) == where
        for each in plan["moves"]:
            assert (where[each["instance"]], each["gain"] > 0) == (each["from"], True)
            where[each["instance"]] = each["to"]
        applied = cli(cloud, "plan", "apply", plan["id"], "--wait", "--hold", 0)
        assert (applied.status, homes(cloud)) == (0, where), applied.err
        if goal[0] == "room":
            assert cli(cloud, "capacity", *goal[1:], "-f", "json").json["fits"] == plan["fits_after"]
            assert sum(each["gain"] for each in plan["moves"]) == pytest.approx(
                plan["fits_after"] - plan["fits_before"], abs=1e-3
            )
        assert not set(plan["emptied"] or ()) & set(where.values())
        assert cli(cloud, "plan", *goal, "-f", "json").json["moves"] == []
        made += len(plan["moves"])
    assert made and not cloud.audit()


def fewest_stranded(cloud, names, operation):
    """Try every order of the instances on every node, with the requests and the reservations of real moves."""
    nodes = {name: cloud.scheduler.get_node(Context(), name) for name in names}
    lost, batches = {node.id: node for node in nodes.values()}, {}
    instances = InstanceStore(cloud.database, time.time).on_nodes(list(lost))
    for each in instances:
        batches.setdefault(each.group.id if each.group and each.group.policy == "affinity" else each.id, []).append(
            each
        )

    def request(instance, batch):
        state = move_state_of(instance, lost[instance.home.node].facts, operation, instance.placing)
        state = replace(state, companions=tuple(each.id for each in batch if each is not instance))
        return request_of(move.begin(instance, operation, state, "", new_id()))

    core, seen = cloud.services["scheduler"].core, set()

    def most_placed(cache, rest, claims):
        best = 0
        for batch, node in itertools.product(rest, cache.nodes.keys() - lost.keys()):
            with cache.trial():
                try:
                    forced = tuple(replace(each, force=(node,)) for each in batch)
                    chosen = select_together(cache, core.policy, forced, "", time.time(), random.Random(0))
                except NoValidHost:
                    continue
                now = claims | {repr((each.claim, each.allocations, each.decision.cells)) for each in chosen}
                if now not in seen:
                    seen.add(now)
                    best = max(best, len(batch) + most_placed(cache, [each for each in rest if each is not batch], now))
            if best == sum(map(len, rest)):
                break
        return best

    def search(cache):
        for key in lost if operation is Operation.EVACUATE else ():
            cache.put(replace(cache.nodes[key], fenced=True))
        return most_placed(cache, [[request(each, batch) for each in batch] for batch in batches.values()], frozenset())

    return len(instances) - core.loop.read(Context(timeout_s=250), search)


@pytest.mark.parametrize("seed", seeds(1, 30))
def test_a_loss_and_a_drain_strand_as_few_as_brute_force(start, cli, seed):
    cloud = filled_cloud(start, seed, nodes=5, builds=24)
    for case in cli(cloud, "plan", "lose", "--each", "node", "-f", "json").json["cases"]:
        assert (case["stranded"], case["proved"]) == (fewest_stranded(cloud, [case["name"]], Operation.EVACUATE), True)
    [case] = cli(cloud, "plan", "lose", "--node", "n0", "n3", "-f", "json").json["cases"]
    assert case["at_least"] <= fewest_stranded(cloud, ["n0", "n3"], Operation.EVACUATE) == case["stranded"]
    fewest = fewest_stranded(cloud, ["n0", "n3"], Operation.LIVE_MIGRATE)
    assert cli(cloud, "node", "drain", "--aggregate", "r0").status == (fewest > 0)
    assert sum(node in ("n0", "n3") for node in homes(cloud).values()) == fewest
