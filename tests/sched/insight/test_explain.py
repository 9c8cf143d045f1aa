import uuid

import pytest
from msgspec.structs import replace

from roost.common.context import Context, Role
from roost.common.errors import Forbidden, NoValidHost
from roost.common.insight import Forecast
from roost.sched.decision.refusal import BUILDS
from tests.rig.ledger import Ledger, new_id

FLEET = {
    "nodes": [
        {"name": "big", "resources": {"VCPU": 16, "MEMORY_MB": 32768}},
        {"name": "twin-{n}", "count": 2, "resources": {"VCPU": 16, "MEMORY_MB": 16384}},
        {"name": "small", "resources": {"VCPU": 2, "MEMORY_MB": 4096}},
    ]
}
SHAPE = ["--vcpus", 4, "--ram", "8G"]
PINNED = {"hw:cpu_policy": "dedicated"}


def refusal(ledger, resources, **fields):
    with pytest.raises(NoValidHost) as raised:
        ledger.place(resources, **fields)
    return raised.value.explanation


def with_units(ledger, provider_name, name, **units):
    provider = ledger.host(provider_name).provider
    inventory = replace(provider.inventories[name], **units)
    ledger.cache.put(replace(provider, inventories=provider.inventories | {name: inventory}))


def test_explain_names_the_node_that_a_build_gets_and_holds_nothing(local_cloud, cli):
    cloud = local_cloud(FLEET)
    ran = cli(cloud, "explain", *SHAPE, "--top", 2, "-f", "json")
    best, second = ran.json["best"]

    assert ran.status == 0
    assert {"rule": "VCPU", "left": 3} in ran.json["steps"]
    assert best["weight"] == pytest.approx(sum(best["shares"].values()))
    assert (best["shares"]["RAMWeigher"], second["shares"]["RAMWeigher"]) == (1.0, 0.5)
    assert best["allocations"] == {"big": {"VCPU": 4, "MEMORY_MB": 8192}}
    assert cli(cloud, "explain", *SHAPE).out.startswith("It would go to big.\n")
    assert cli(cloud, "capacity", *SHAPE).out.startswith("8 more fit.\n\nRUNS OUT   ON NODES\nMEMORY_MB  3\n")
    assert cloud.used("big") == {}
    assert cloud.build("v1", {"VCPU": 4, "MEMORY_MB": 8192}).node == "big"


def test_explain_says_why_one_node_lost(local_cloud, cli):
    cloud = local_cloud(FLEET)
    for node, more, words in [
        ("small", [], "small is short of 2 VCPU and is short of 4096 MEMORY_MB."),
        ("twin-1", [], "for big, and loses most on RAMWeigher. Its rank is 2."),
        ("big", [], "big would be chosen. Its rank is 1."),
        ("twin-2", ["--avoid-node", "big"], "twin-2 fits, and ties with twin-1. Its rank is 1."),
    ]:
        assert words in cli(cloud, "explain", *SHAPE, "--node", node, *more).out
    assert "did you mean small?" in cli(cloud, "explain", *SHAPE, "--node", "smal").err


def test_explain_tells_full_now_from_never(local_cloud, cli):
    cloud = local_cloud(FLEET)
    cloud.build("v1", {"MEMORY_MB": 20000})
    full, never = (cli(cloud, "explain", "--ram", size) for size in ("20G", "40G"))

    assert (full.status, full.out.splitlines()[0]) == (1, "No node has room for it now.")
    assert (never.status, never.out.splitlines()[0]) == (1, "No node can ever fit it, even empty and in service.")
    assert "twin-1   is short of 4096 MEMORY_MB" in full.out
    counted = cli(cloud, "capacity", "--ram", "20G", "-f", "json")
    assert (counted.status, counted.json["fits"], counted.json["runs_out"]) == (0, 0, "MEMORY_MB")
    for command in ("explain", "capacity"):
        assert cli(cloud, command, *SHAPE, "--property", "hw:numa_nodes=two").status == 2


def test_with_no_nodes_both_commands_say_so(local_cloud, cli):
    cloud = local_cloud()
    assert cli(cloud, "explain", *SHAPE) == (1, "There are no nodes: no agent has registered one.\n", "")
    assert cli(cloud, "capacity", *SHAPE, "-f", "json").json["fits"] == 0


def test_a_member_learns_no_more_than_a_build_would_tell(local_cloud):
    cloud, member = local_cloud(FLEET), Context(role=Role.MEMBER)
    request = {"instances": [new_id()], "resources": {"VCPU": 4, "MEMORY_MB": 1}}
    answer = cloud.scheduler.call(member, "explain_request", Forecast, request=request)

    assert (answer.summary, answer.best) == ("it would go to big", [])
    for method, arguments in [
        ("explain_request", {"request": request, "node": "big"}),
        ("count_capacity", {"request": request}),
        ("get_fleet_map", {}),
    ]:
        with pytest.raises(Forbidden):
            cloud.scheduler.call(member, method, object, **arguments)


@pytest.mark.parametrize("units", [{"step_size": 4}, {"max_unit": 4}, {"min_unit": 8}])
@pytest.mark.parametrize("in_use", [0, 1])
def test_an_amount_that_no_node_gives_out_can_never_fit(units, in_use):
    names = [f"n{number}" for number in range(BUILDS + 1)]
    ledger = Ledger({"nodes": [{"name": name, "resources": {"VCPU": 8 + n}} for n, name in enumerate(names)]})
    for n, name in enumerate(names):
        if in_use:
            ledger.place({"VCPU": 8 + n}, force=[name])
        with_units(ledger, name, "VCPU", **units)

    why = refusal(ledger, {"VCPU": 6})
    assert why["never_fits"]
    assert "does not give out 6 VCPU" in why["nearest"][0]["reason"]


def test_one_full_node_that_would_take_it_makes_it_full_now():
    ledger = Ledger({"nodes": [{"name": "n{n}", "count": 3, "resources": {"VCPU": 8}}]})
    ledger.place({"VCPU": 8}, force=["n3"])
    for name in ("n1", "n2"):
        with_units(ledger, name, "VCPU", step_size=4)
    assert not refusal(ledger, {"VCPU": 6})["never_fits"]

    with_units(ledger, "n3", "VCPU", step_size=4)
    assert refusal(ledger, {"VCPU": 6})["never_fits"]


def test_the_verdict_follows_a_change_of_a_pool():
    pools = [{"name": f"p{n}", "resources": {"DISK_GB": 60}, "aggregates": ["r"]} for n in (1, 2)]
    ledger = Ledger({"nodes": [{"name": "A", "resources": {"VCPU": 8}, "aggregates": ["r"]}], "pools": pools})
    assert refusal(ledger, {"VCPU": 1, "DISK_GB": 100})["never_fits"]

    with_units(ledger, "p2", "DISK_GB", total=100)
    ledger.place({"VCPU": 1, "DISK_GB": 100})
    assert not refusal(ledger, {"VCPU": 1, "DISK_GB": 100})["never_fits"]


def test_cells_that_are_too_small_differ_from_cells_that_are_taken():
    ledger = Ledger({"nodes": [{"name": "A", "resources": {"PCPU": 8, "MEMORY_MB": 8192}, "numa": {"cells": 2}}]})
    assert refusal(ledger, {"VCPU": 6, "MEMORY_MB": 1024}, extra_specs=PINNED)["never_fits"]

    ledger.select({"VCPU": 3, "MEMORY_MB": 1024}, count=2, extra_specs=PINNED)
    assert not refusal(ledger, {"VCPU": 2, "MEMORY_MB": 1024}, extra_specs=PINNED)["never_fits"]


def test_devices_that_are_too_few_differ_from_devices_that_are_taken():
    def nodes(name, count, devices):
        gpus = [{"name": "gpu", "count": devices, "resources": {"VGPU": 4}}]
        return {"name": name, "count": count, "resources": {"VCPU": 8}, "devices": gpus}

    def apart(groups):
        return {"group_policy": "isolate", **{f"resources{n}:VGPU": 1 for n in range(1, groups + 1)}}

    ledger = Ledger({"nodes": [nodes("one-{n}", BUILDS + 1, 1), nodes("two", 1, 2)]})
    ledger.place({"VGPU": 4}, force=["two"])

    assert refusal(ledger, {"VCPU": 1}, extra_specs=apart(3))["never_fits"]
    assert not refusal(ledger, {"VCPU": 1}, extra_specs=apart(2))["never_fits"]


def test_the_amounts_that_callers_ask_for_make_no_labels_of_metrics(local_cloud):
    cloud = local_cloud({"nodes": [{"name": "n", "resources": {"VCPU": {"total": 64, "max_unit": 4}}}]})
    assert [cloud.build(f"v{count}", {"VCPU": count}).state for count in (5, 6)] == ["error", "error"]
    registry = cloud.services["scheduler"].core.loop.metrics.registry
    assert registry.get_sample_value("roost_refusals_total", {"reason": "units"}) == 2


@pytest.mark.parametrize(
    ("flag", "value", "name"),
    [
        ("--property", "aggregate_instance_extra_specs:ssd=true", "AggregateInstanceExtraSpecsFilter"),
        ("--property", "capabilities:vcpus_total=8", "ComputeCapabilitiesFilter"),
        ("--hint", f"same_host={uuid.UUID(int=1)}", "SameHostFilter"),
        ("--hint", f"different_host={uuid.UUID(int=1)}", "DifferentHostFilter"),
        ("--hint", "build_near_host_ip=192.0.2.1", "SimpleCIDRAffinityFilter"),
        ("--hint", 'query=["=", 1, 1]', "JsonFilter"),
    ],
)
def test_what_only_a_filter_that_is_off_would_read_is_remarked_on(local_cloud, cli, caplog, flag, value, name):
    fleet, shape = {"nodes": [{"name": "A", "resources": {"VCPU": 8}}]}, ("--vcpus", 1, flag, value)
    cloud = local_cloud(fleet, {"filter_scheduler": {"enabled_filters": "ComputeFilter"}})
    assert cli(cloud, "explain", *shape).out.endswith(f"enabled_filters lacks {name}.\n")
    for instance in ("v1", "v2"):
        assert cli(cloud, "instance", "create", instance, *shape, "--wait").status == 0
    assert caplog.text.count(f"lacks {name}") == 1
    cloud.stop("scheduler")
    cloud.start_scheduler(settings={"filter_scheduler": {"enabled_filters": name}})
    assert cli(cloud, "explain", *shape, "-f", "json").json["ignored"] == []
