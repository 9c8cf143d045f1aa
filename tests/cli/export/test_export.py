import io

import yaml
from msgspec.structs import replace

from roost.agent.fleet_file import parse_fleet
from roost.cli.export.fleet import fleet_text
from roost.cli.export.trace import write_trace
from roost.cli.replay.replay import cache_of
from roost.cli.replay.trace import read_trace
from roost.common.context import Role
from roost.common.http.tokens import Tokens
from roost.common.resources import Cell, DeviceSpec, Inventory, NodeFacts, NodeSpec, Seeds
from roost.common.wire import MAX_AMOUNT
from roost.testing.cloud import wait_until, write_config
from tests.rig.ledger import configured, new_id
from tests.sched.planner.fleets import filled_cloud

FLEET = {
    "nodes": [
        {
            "name": "cn-{n}",
            "count": 11,
            "resources": {"VCPU": {"total": 8, "max_unit": 8}, "MEMORY_MB": 4096},
            "ratios": {"VCPU": 4},
            "reserved": {"MEMORY_MB": 512},
            "traits": ["HW_CPU_X86_AVX2"],
            "aggregates": ["rack-1"],
            "capabilities": {"cpu_info:arch": "aarch64", "cpu_info:features": ["aes", "sve"]},
        },
        {
            "name": "no",
            "resources": {"PCPU": 16, "MEMORY_MB": 65536, "DISK_GB": {"total": 10, "max_unit": MAX_AMOUNT}},
            "ratios": {"DISK_GB": 2},
            "capabilities": {"supported_instances": ["i686,kvm,hvm"]},
            "numa": {"cells": 2, "threads": 2, "huge_pages": {"1GB": 8}},
            "devices": [{"name": "gpu", "count": 4, "resources": {"PGPU": 1}, "traits": ["CUSTOM_A100"]}],
        },
    ],
    "pools": [{"name": "ceph", "resources": {"DISK_GB": 1000}, "aggregates": ["rack-1"]}],
    "aggregates": [{"name": "rack-1", "zone": "az1", "metadata": {"ssd": "true"}}],
}


def offered(fleet, settings=None):
    """All that the scheduler knows of each node and pool, except the names of devices."""

    def facts(host):
        tree = [(p.cell, sorted(p.inventories.items()), sorted(p.traits)) for p in host.tree]
        return sorted(map(repr, tree)), host.facts, host.aggregates, [pool.name for pool in host.pools]

    hosts = cache_of(parse_fleet(fleet), configured(settings)).hosts
    return {host.name: facts(host) for host in hosts.by_id.values()}


def test_an_exported_fleet_offers_what_the_cloud_does(local_cloud, cli):
    ran = cli(local_cloud(FLEET), "export", "fleet")
    assert (ran.status, ran.err) == (0, "")
    exported = yaml.safe_load(ran.out)
    assert [(entry["name"], entry["count"]) for entry in exported["nodes"]] == [("cn-{n}", 11), ("no", 1)]
    assert offered(exported, {"DEFAULT": {"ram_allocation_ratio": 3}}) == offered(FLEET)


def test_a_replay_of_the_exports_does_what_the_cloud_did(local_cloud, cli, tmp_path):
    cloud = local_cloud({"nodes": [{"name": "cn", "resources": {"VCPU": 8}, "traits": ["CUSTOM_FAST"]}]})
    specs = {"trait:CUSTOM_FAST": "required", "tier": "= 3", "@odd:key": "a, b"}
    assert cloud.build("first", {"VCPU": 6}, extra_specs=specs).node
    assert not cloud.build("refused", {"VCPU": 3}).node
    cloud.delete("first")
    wait_until(lambda: not cloud.used("cn"))
    assert cloud.build("second", {"VCPU": 7}).node
    fleet, trace = tmp_path / "exported.yaml", tmp_path / "exported.csv"
    fleet.write_text(cli(cloud, "export", "fleet").out)
    trace.write_text(cli(cloud, "export", "trace").out)

    first, _, second = read_trace(trace)
    assert (first.at, first.demand, second.lifetime) == (0, ({"VCPU": 6}, specs), None)
    assert ",=" not in trace.read_text()
    result = cli(None, "simulate", "--fleet", fleet, "--trace", trace, "-f", "json").json
    assert (result["placed"], result["refused_resources"]) == (2, {"VCPU": 3})


def test_a_confirmed_resize_is_exported_as_a_second_row(local_cloud, cli, tmp_path):
    cloud = local_cloud({"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 8}}]})
    cloud.build("web", {"VCPU": 1})
    assert cli(cloud, "instance", "resize", "web", "--vcpus", 2, "--wait").status == 0
    assert cli(cloud, "instance", "confirm", "web", "--wait").status == 0
    (tmp_path / "trace").write_text(cli(cloud, "export", "trace").out)
    small, large = read_trace(tmp_path / "trace")
    assert (small.demand.resources, small.lifetime) == ({"VCPU": 1}, large.at)
    assert (large.demand.resources, large.lifetime) == ({"VCPU": 2}, None)


def test_a_cloud_with_nothing_exports_files_that_replay(local_cloud, cli, tmp_path):
    cloud = local_cloud()
    for what in ("fleet", "trace"):
        (tmp_path / what).write_text(cli(cloud, "export", what).out)
    ran = cli(None, "simulate", "--fleet", tmp_path / "fleet", "--trace", tmp_path / "trace", "-f", "json")
    assert (ran.json["placed"], ran.json["capacity"]) == (0, {})


def test_only_an_admin_exports_the_fleet(local_cloud, cli, monkeypatch):
    cloud = local_cloud()
    monkeypatch.setenv("ROOST_URL", cloud.url)
    monkeypatch.setenv("ROOST_TOKEN", Tokens(cloud.database).create("member", Role.MEMBER))
    ran = cli(None, "export", "fleet")
    assert (ran.status, ran.out) == (1, "")
    assert "admin" in ran.err


def _event(at, what, instance, project, resources):
    return {"at": at, "what": what, "instance": instance, "project": project, "resources": resources, "extra_specs": {}}


def test_a_trace_keeps_projects_and_leaves_the_wait_out_of_a_lifetime(tmp_path):
    events = [
        _event(10, "requested", "job", "=red, team", {"VCPU": 1}),
        _event(11, "waiting", "job", "=red, team", {}),
        _event(12, "requested", "vm", "default", {"VCPU": 2}),
        _event(40, "building", "job", "=red, team", {}),
        _event(45, "preempted", "job", "=red, team", {}),
        _event(50, "scheduling", "job", "=red, team", {}),
        _event(60, "building", "job", "=red, team", {}),
        _event(67, "finished", "job", "=red, team", {}),
        _event(90, "deleted", "job", "=red, team", {}),
    ]
    with (tmp_path / "trace.csv").open("w") as out:
        write_trace(events, [], out)
    rows = [(each.at, each.lifetime, each.project) for each in read_trace(tmp_path / "trace.csv")]
    assert rows == [(0, 5, "=red, team"), (2, None, "default"), (40, 7, "=red, team")]


def test_a_resize_ends_one_row_and_starts_another_and_older_instances_come_first():
    def event(at, what, instance, **resources):
        return _event(at, what, instance, "default", resources)

    events = [
        event(100, "deleted", "forgotten"),
        event(110, "requested", "grows", VCPU=1),
        event(111, "active", "grows"),
        event(120.25, "verify", "grows", VCPU=2),
        event(119, "deleted", "grows"),
    ]
    out = io.StringIO()
    write_trace(events, [{"id": "old", "node": "cn", "project": "default", "resources": {"VCPU": 4}}], out)
    assert out.getvalue().split() == ["at,lifetime,VCPU", "0,,4", "10,10.25,1", "20.25,0,2"]


def test_uneven_machines_get_the_nearest_layout_and_a_warning():
    cells = (Cell(0, 1024, (1, 2, 3), cores=((1,), (2, 3))), Cell(1, 1024, (4, 5, 6, 7), cores=((4, 5), (6, 7))))
    gpu = DeviceSpec(new_id(), "gpu", {"PGPU": Inventory(1)}, cell=1)
    inventories = {"VCPU": Inventory(7), "MEMORY_MB": Inventory(2048)}
    node = NodeSpec(new_id(), "odd", inventories, devices=(gpu,), facts=NodeFacts(cells=cells))
    warnings = []
    fleet = parse_fleet(yaml.safe_load(fleet_text([node, replace(node, name="other")], Seeds(), warnings.append)))
    hosts = cache_of(fleet, configured()).hosts.by_id.values()
    assert [(host.name, host.capacity("VCPU"), host.capacity("PGPU")) for host in hosts] == [
        ("odd", 7, 1),
        ("other", 7, 1),
    ]
    assert warnings == ["odd has uneven NUMA cells; the file has cells: 1, threads: 1"]


def test_the_exported_files_give_the_clouds_own_answers(local_cloud, cli, tmp_path):
    cloud = filled_cloud(local_cloud, 3, nodes=7, builds=25)
    cloud.build("=SUM(1, 2)", {"VCPU": 1}, immovable=True)
    for what in ("fleet", "instances"):
        (tmp_path / what).write_text(cli(cloud, "export", what).out)
    assert " =SUM(1, 2)" in (tmp_path / "instances").read_text()
    files = "--fleet", tmp_path / "fleet", "--instances", tmp_path / "instances"
    live, offline = (cli(cloud, "plan", "lose", "--each", "rack", *each, "-f", "json").json for each in ((), files))
    counts = [[(case["instances"], case["stranded"]) for case in report["cases"]] for report in (live, offline)]
    assert counts[0] == counts[1] and any(stranded for _, stranded in counts[0])


def test_nodes_that_are_kept_for_a_project_count_for_it_in_capacity_and_in_a_replay(local_cloud, cli, tmp_path):
    isolation = {"filter_scheduler": {"enabled_filters": "AggregateMultiTenancyIsolation"}}
    node = {"name": "ml", "resources": {"PGPU": 4}, "aggregates": ["kept"]}
    kept = {"name": "kept", "metadata": {"filter_tenant_id": "vision"}}
    cloud = local_cloud({"nodes": [node], "aggregates": [kept]}, isolation)
    shape = ("--resource", "PGPU=1", "-f", "json", "--project")
    assert [cli(cloud, "capacity", *shape, project).json["fits"] for project in ("vision", "other")] == [4, 0]

    assert cli(cloud, "instance", "create", "train", "--wait", *shape, "vision").status == 0
    (fleet := tmp_path / "fleet.yaml").write_text(cli(cloud, "export", "fleet").out)
    (trace := tmp_path / "trace.csv").write_text(cli(cloud, "export", "trace").out + "1,,other,1\n")
    replay = ("simulate", "--fleet", fleet, "--trace", trace, "-f", "json")
    ran = cli(None, *replay, "--config-file", write_config(tmp_path / "roost.conf", isolation))
    assert (ran.json["placed"], ran.json["refused"], ran.err) == (1, 1, "")
    ran = cli(None, *replay)
    assert (ran.json["placed"], "enabled_filters lacks AggregateMultiTenancyIsolation" in ran.err) == (2, True)
