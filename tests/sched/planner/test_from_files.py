"""Plans from a fleet file and an instance file, on fleets small enough to work out by eye."""

import json
import random
from collections import Counter

import pytest


def node(name, cpus=8, **fields):
    return {"name": name, "resources": {"VCPU": cpus, **fields.pop("resources", {})}, **fields}


@pytest.fixture
def plan(cli, tmp_path):
    def plan(nodes, rows, *words, as_json=True, **fleet):
        (tmp_path / "fleet.yaml").write_text(json.dumps({"nodes": nodes, **fleet}))
        (tmp_path / "instances.csv").write_text("\n".join(rows.split()))
        files = "--fleet", tmp_path / "fleet.yaml", "--instances", tmp_path / "instances.csv"
        return cli(None, "plan", *words, *files, *("-f", "json") * as_json)

    return plan


def moves(ran):
    return [(each["instance"], each["from"], each["to"]) for each in ran.json["moves"]]


def verdicts(ran):
    return {case["name"]: (case["stranded"], case["proved"]) for case in ran.json["cases"]}


def test_a_loss_strands_none_where_largest_first_would(plan):
    ran = plan([node("A", 20), node("B", 6), node("C", 4)], "node,VCPU A,4 A,3 A,3", "lose", "--node", "A")
    assert (ran.status, verdicts(ran)) == (0, {"A": (0, True)})


def test_a_loss_says_who_is_stranded_and_why_though_the_sums_fit(plan):
    nodes, rows = [node("A"), node("B"), node("C")], "node,name,VCPU A,big,6 B,b,4 C,c,4"
    ran = plan(nodes, rows, "lose", "--each", "node")
    assert (ran.status, verdicts(ran)) == (1, {"A": (1, True), "B": (0, True), "C": (0, True)})
    text = plan(nodes, rows, "lose", "--each", "node", as_json=False).out
    assert "big" in text and "is short of 2 VCPU" in text and "2 of 3 can be lost" in text


@pytest.mark.parametrize(
    ("rows", "rule"),
    [
        ("node,VCPU,zone A,1,east", "zone"),
        ("node,VCPU,group,policy A,1,g,anti-affinity B,1,g,", "anti-affinity"),
        ("node,VCPU,DISK_GB,pool A,1,5,ceph", "pool of its disk"),
        ("node,VCPU,PGPU A,1,1", "PGPU"),
        ("node,VCPU,MEMORY_MB,hw:cpu_policy A,4,64,dedicated", "NUMATopologyFilter"),
    ],
)
def test_a_loss_heeds_zones_groups_pools_devices_and_pins(plan, rows, rule):
    resources = {"PCPU": 4, "MEMORY_MB": 1024, "DISK_GB": 10}
    gpu = {"name": "gpu", "resources": {"PGPU": 1}}
    nodes = [
        node("A", resources=resources, devices=[gpu], aggregates=["a"]),
        node("B", resources=resources, numa={"cells": 2}),
    ]
    fleet = {
        "pools": [{"name": "ceph", "resources": {"DISK_GB": 10}, "aggregates": ["a"]}],
        "aggregates": [{"name": "a", "zone": "east"}],
    }
    [case] = plan(nodes, rows, "lose", "--aggregate", "a", **fleet).json["cases"]
    [stranded] = case["stranded_instances"]
    assert (stranded["instance"], case["proved"]) == ("1", True) and f"{rule}" in stranded["reason"]


def test_a_row_is_of_the_kind_that_its_node_runs(plan):
    nodes = [node("A", kinds=["vm"]), node("B", kinds=["container"])]
    assert verdicts(plan(nodes, "node,VCPU A,1 B,1", "lose", "--each", "node")) == {"A": (1, True), "B": (1, True)}


def test_an_affinity_group_over_a_rack_leaves_it_as_one(plan):
    nodes = [node(name, aggregates=[rack]) for name, rack in zip("ABCD", ("r1", "r1", "r2", "r2"), strict=True)]
    racks = [{"name": rack, "metadata": {"rack": rack}} for rack in ("r1", "r2")]
    rows = "node,VCPU,group,policy,domain A,6,g,affinity,rack B,6,g,,"
    assert verdicts(plan(nodes, rows, "lose", "--each", "rack", aggregates=racks)) == {"r1": (0, True), "r2": (0, True)}


@pytest.mark.parametrize("names", [("p1", "p2"), ("p2", "p1")])
def test_the_order_in_which_nodes_take_from_pools_is_no_proof(plan, names):
    nodes = [
        node("A", resources={"DISK_GB": 20}),
        node("B", 4, aggregates=["b", "both"]),
        node("C", 2, aggregates=["both"]),
    ]
    pools = [
        {"name": n, "resources": {"DISK_GB": 10}, "aggregates": [a]} for n, a in zip(names, ("b", "both"), strict=True)
    ]
    ran = plan(nodes, "node,VCPU,DISK_GB A,4,10 A,2,10", "lose", "--node", "A", pools=pools)
    assert verdicts(ran) == {"A": (0, True)}


def test_an_answer_that_no_bound_meets_is_only_the_best_found(plan):
    pinning = {"resources": {"PCPU": 8, "MEMORY_MB": 4096}, "numa": {"cells": 2}}
    nodes = [node("A", resources={"PCPU": 120, "MEMORY_MB": 4096}), node("B{n}", count=15, **pinning)]
    rows = "node,VCPU,MEMORY_MB,hw:cpu_policy" + " A,3,1,dedicated" * 20 + " A,2,1,dedicated" * 30
    [case] = plan(nodes, rows, "lose", "--node", "A").json["cases"]
    assert not case["proved"] and case["at_least"] < case["stranded"]


def test_room_for_eight_gpus_takes_the_fewest_moves(plan):
    nodes = [node("g{n}", 64, count=12, devices=[{"name": "gpu", "count": 8, "resources": {"PGPU": 1}}])]
    rows = "node,VCPU,PGPU " + " ".join(f"g{n},1,1" for n in range(1, 13))
    gpus = [word for n in range(8) for word in ("--property", f"resources{n + 1}:PGPU=1")]
    shape = "--vcpus", 8, *gpus, "--property", "group_policy=none"
    ran = plan(nodes, rows, "room", *shape, "--count", 1)
    assert (len(moves(ran)), ran.json["fits_before"], ran.json["fits_after"]) == (1, 0, 1)
    ran = plan(nodes, rows, "room", *shape)
    assert (len(moves(ran)), ran.json["fits_after"]) == (10, 10)
    assert "no node can ever fit it" in plan(nodes, rows, "room", "--resource", "PGPU=8").json["summary"]


def test_room_is_made_in_a_numa_cell_though_the_amounts_were_free(plan):
    pinning = {"resources": {"PCPU": 8, "MEMORY_MB": 4096}, "numa": {"cells": 2}}
    nodes = [node("A", **pinning), node("B", resources={"PCPU": 2, "MEMORY_MB": 4096})]
    rows = "node,VCPU,MEMORY_MB,hw:cpu_policy A,2,1,dedicated A,2,1,dedicated"
    ran = plan(nodes, rows, "room", "--vcpus", 4, "--ram", 1, "--property", "hw:cpu_policy=dedicated")
    assert (len(moves(ran)), ran.json["fits_before"], ran.json["fits_after"]) == (1, 0, 1)


def test_no_room_is_made_that_a_pool_could_not_fill(plan):
    nodes, rows = [node("n{n}", count=4, aggregates=["a"])], "node,VCPU n1,1 n2,1 n3,1 n4,1"
    pools = [{"name": "ceph", "resources": {"DISK_GB": 10}, "aggregates": ["a"]}]
    ran = plan(nodes, rows, "room", "--vcpus", 8, "--disk", 10, pools=pools)
    assert (len(moves(ran)), ran.json["fits_after"]) == (1, 1)


def test_a_small_instance_makes_way_for_a_large_one(plan):
    nodes, rows = (
        [node("A", 4), node("B"), node("C", 3)],
        "node,name,VCPU,immovable A,big,4, B,b,4,yes B,small,1, C,c,2,yes",
    )
    ran = plan(nodes, rows, "consolidate")
    assert (moves(ran), ran.json["emptied"]) == ([("small", "B", "C"), ("big", "A", "B")], ["A"])
    assert moves(plan(nodes, rows, "consolidate", "--max-moves", 1)) == []


@pytest.mark.parametrize(
    ("first", "rows"),
    [
        (node("A"), "node,VCPU,immovable A,1,true B,1,true"),
        (node("A", features=["stop"]), "node,VCPU,immovable A,1, B,1,true"),
        (node("A"), "node,VCPU,group,policy A,1,g,anti-affinity B,1,g,"),
    ],
    ids=["marked", "driver", "group"],
)
def test_what_cannot_move_stays(plan, first, rows):
    assert moves(plan([first, node("B")], rows, "consolidate")) == []


def test_balance_stops_within_its_tolerance(plan):
    nodes, rows = [node("A", 10), node("B", 20)], "node,VCPU" + " A,1" * 9
    ran = plan(nodes, rows, "balance")
    assert (len(moves(ran)), ran.json["spread_before"], ran.json["spread_after"]) == (6, 90, 0)
    assert len(moves(plan(nodes, rows, "balance", "--tolerance", 50))) == 3


def test_balance_by_load_moves_the_busy_and_not_the_large(plan):
    nodes, rows = [node("A"), node("B")], "node,name,VCPU,load A,idle,4,0.1 A,busy,2,2 A,other,2,1.9 B,b,6,0.1"
    assert [move[0] in ("busy", "other") for move in moves(plan(nodes, rows, "balance", "--by", "load"))] == [True]
    assert "needs a column `load`" in plan(nodes, "node,VCPU A,1", "balance", "--by", "load").err


@pytest.mark.parametrize("goal", [("consolidate",), ("room", "--vcpus", 12, "--ram", 40)], ids=lambda goal: goal[0])
def test_on_a_nearly_full_fleet_each_move_fits_when_it_is_made(plan, goal):
    chance, placed, free = random.Random(1), [], {f"n{n}": Counter(cpus=24, ram=64) for n in range(1, 61)}
    for name, room in free.items():
        while room["cpus"] > 4:
            cpus = chance.choice([size for size in (1, 1, 2, 4, 8) if size < room["cpus"]])
            room.subtract(
                need := Counter(cpus=cpus, ram=min(cpus * chance.choice((1, 3)), room["ram"] - room["cpus"] + cpus))
            )
            placed.append([name, need])
    rows = "node,VCPU,MEMORY_MB " + " ".join(f"{name},{need['cpus']},{need['ram']}" for name, need in placed)
    found = moves(plan([node("n{n}", 24, count=60, resources={"MEMORY_MB": 64})], rows, *goal, "--max-moves", 50))
    for instance, source, destination in found:
        row = placed[int(instance) - 1]
        free[source].update(row[1])
        free[destination].subtract(row[1])
        assert row[0] == source and min(free[destination].values()) >= 0
        row[0] = destination
    assert 20 < len(found) <= 50


@pytest.mark.parametrize(
    ("rows", "words", "message"),
    [
        ("node,VCPU X,1", ["consolidate"], "line 2: there is no node 'X'"),
        ("node,VCPU A,6 A,6", ["consolidate"], "line 3: '2' does not fit beside the other rows: A is short of 4 VCPU"),
        ("host,VCPU A,1", ["consolidate"], "has no header with node"),
        ("node,VCPU ,1", ["consolidate"], "line 2: it names no node"),
        ("node,VCPU,group A,1,g", ["consolidate"], "the group 'g' needs a policy"),
        ("node,VCPU,DISK_GB,pool A,1,1,p", ["consolidate"], "A reaches no pool 'p'"),
        ("node,VCPU A,1", ["lose", "--each", "rack"], "no node is in an aggregate with the key 'rack'"),
        ("node,VCPU A,1", ["lose"], "say what is lost"),
        ("node,VCPU A,1", ["room", "--flavor", "f"], "files have no flavors"),
        ("node,VCPU A,1", ["balance", "--max-moves", -1], "--max-moves: must be a whole number from 0"),
        ("node,VCPU A,1", ["lose", "--node", "X"], "there is no node 'X'"),
        ("node,VCPU,load A,1,80", ["balance"], "load is in busy CPUs"),
        ("node,VCPU,zone A,1,az9", ["balance"], "A is not in the zone 'az9'"),
        ("node,VCPU,name A,1,v A,1,v", ["balance"], "line 3: the name 'v' stands twice"),
        ("node,VCPU,imovable A,1,1", ["balance"], "did you mean immovable"),
    ],
)
def test_bad_input_is_named(plan, rows, words, message):
    ran = plan([node("A")], rows, *words)
    assert ran.status == 2 and message in ran.err


def test_a_last_row_of_totals_is_no_instance(plan):
    ran = plan([node("A", 8), node("B", 8)], "name,node,VCPU a,A,4 total,A,3 Total,,7", "lose", "--node", "A")
    assert (ran.json["cases"][0]["instances"], "line 4: it is left out" in ran.err) == (2, True)
