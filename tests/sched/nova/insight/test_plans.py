"""Plans for Nova's servers, and their export."""

import csv
import io
import json
import shlex

import pytest

from roost.cli.client.conductor import Api
from roost.sched.loop import copies
from tests.rig.ledger import new_id
from tests.sched.nova.decision.test_hardware import PINNED, asking, pools
from tests.sched.nova.mock_nova import STOCK, ago, obj, topology

pytestmark = pytest.mark.long


def moves_of(ran):
    return [(move["instance"], move["from"], move["to"], move["operation"]) for move in ran.json["moves"]]


@pytest.mark.parametrize("small_ledger", [300, 0], ids=["thread", "process"])
def test_a_plan_is_a_script_of_openstack_commands(nova_with, cli, monkeypatch, small_ledger):
    monkeypatch.setattr(copies, "SMALL_LEDGER", small_ledger)
    nova = nova_with(hosts=["full; reboot", "b", "c"])
    nova.add_server("fixed", "full; reboot", row={"locked": 1}, flavor={"vcpus": 4})
    running, stopped = nova.add_server("web\nreboot", "b"), nova.add_server("off", "c", "stopped")
    ran = cli(nova.cloud, "plan", "consolidate")
    assert ran.out.startswith("# 2 moves: 2 of 3 nodes emptied."), ran.out + ran.err
    assert sorted(words for line in ran.out.splitlines() if (words := shlex.split(line, comments=True))) == [
        ["openstack", "server", "migrate", "--host", "full; reboot", "--wait", stopped],
        ["openstack", "server", "migrate", "--live-migration", "--host", "full; reboot", "--wait", running],
        ["openstack", "server", "migration", "confirm", stopped],
    ]
    [plan] = cli(nova.cloud, "plan", "list", "-f", "json").json
    assert cli(nova.cloud, "plan", "show", plan["id"]).out == ran.out
    assert "Roost does not move Nova's servers" in cli(nova.cloud, "plan", "apply", plan["id"]).err
    assert nova.held(running).keys() == {"b"}


def test_a_plan_keeps_to_groups_cells_and_segments(nova_with, neutron, cli):
    nova = nova_with(neutron.settings, hosts="abc")
    nova.add_cell("cell2")
    nova.add_host("far", cell="cell2")
    nova.add_server("far", "far", cell="cell2")
    nova.add_group("web", "anti-affinity", [nova.add_server(f"web-{host}", host) for host in "ab"])
    bound, network = nova.add_server("bound", "c"), new_id()
    port = neutron.add_port(network, neutron.add_subnet(network, nova, "c"))
    interfaces = json.dumps([{"id": port, "network": {"id": network, "meta": {"physical_network": None}}}])
    nova.insert("cell1", "instance_info_caches", instance_uuid=bound, network_info=interfaces)
    nova.announce()
    [(name, _, destination, _)] = moves_of(cli(nova.cloud, "plan", "consolidate", "-f", "json"))
    assert (name[:4], destination) == ("web-", "c.node")
    assert neutron.asked == ["/v2.0/subnets", "/v2.0/ports"]
    cases = cli(nova.cloud, "plan", "lose", "--each", "node", "-f", "json").json["cases"]
    assert {case["name"]: case["stranded"] for case in cases} == {"a.node": 0, "b.node": 0, "c.node": 1, "far.node": 1}


def test_a_loss_counts_servers_together_and_says_why(nova, cli):
    for name in "xyz":
        nova.add_server(name, "a")
    nova.add_server("large", "b", flavor={"vcpus": 4})
    nova.add_server("asleep", "a", "suspended")
    nova.add_aggregate("rack 1", ["a"])
    nova.announce()
    ran = cli(nova.cloud, "plan", "lose", "--aggregate", "rack 1", "-f", "json")
    [case] = ran.json["cases"]
    assert (ran.status, case["instances"], case["stranded"], case["proved"]) == (1, 4, 2, True)
    reasons = {each["instance"]: each["reason"] for each in case["stranded_instances"]}
    assert reasons.pop("asleep") == "Nova does not evacuate a server that is suspended"
    assert "b.node is short of 2 VCPU" in reasons.popitem()[1]


def test_room_is_made_by_moves_that_free_pinned_cpus(nova_with, cli):
    nova = nova_with(hosts=())
    cell = {"pcpuset": [2, 3], "pinned_cpus": [2], "memory_usage": 1024}
    for host in "ab":
        nova.add_host(host, stock=STOCK | {"PCPU": 2}, numa_topology=topology(cell))
        held = {"PCPU": 1, "MEMORY_MB": 1024, "DISK_GB": 10}
        server = nova.add_server(f"on {host}", host, holds=held, specs=PINNED, flavor={"vcpus": 1})
        pinning = obj(cells=[obj(id=0, memory=1024, pcpuset=[0], cpu_pinning_raw={"0": 2})])
        nova.insert("cell1", "instance_extra", instance_uuid=server, numa_topology=json.dumps(pinning))
    nova.add_flavor("pinned", PINNED)
    nova.announce()
    ran = cli(nova.cloud, "plan", "room", "--flavor", "pinned", "-f", "json")
    assert (ran.json["fits_before"], ran.json["fits_after"], len(ran.json["moves"])) == (0, 1, 1)


def test_devices_and_bandwidth_are_not_promised_twice(nova_with, cli):
    nova = nova_with(hosts=())
    bandwidth, traits = "NET_BW_EGR_KILOBIT_PER_SEC", ["CUSTOM_PHYSNET_RED"]
    nova.view("PUT", f"/traits/{traits[0]}")
    nova.add_host("a", pci_stats=pools({"count": 0}))
    nova.add_host("b", pci_stats=pools({"count": 1}))
    nic = nova.add_provider("a:nic", {bandwidth: 1000}, traits, nova.nodes["a"])
    nova.add_provider("b:red", {bandwidth: 400}, traits, nova.nodes["b"])
    nova.add_provider("b:blue", {bandwidth: 1000}, (), nova.nodes["b"])
    for number in range(2):
        nova.add_server(
            f"gpu-{number}", "a", pci_requests=asking(request_id=new_id(), alias="gpu"), flavor={"vcpus": 1}
        )
        nova.allocate(nova.add_server(f"port-{number}", "a", flavor={"vcpus": 1}), nic, {bandwidth: 400})
    nova.announce()
    [case] = cli(nova.cloud, "plan", "lose", "--node", "a.node", "-f", "json").json["cases"]
    assert sorted(each["instance"][:-2] for each in case["stranded_instances"]) == ["gpu", "port"]


def test_a_plan_moves_only_what_nova_would_and_live_where_it_can(nova_with, cli):
    nova, tiny = nova_with(), {"flavor": {"vcpus": 1}}
    nova.add_host("c", stock=STOCK | {"VCPU": 2}, traits=["COMPUTE_ACCELERATORS", "COMPUTE_SECURITY_TPM_2_0"])

    def moves(state="active", **server):
        key = nova.add_server("it", "a", state, **tiny | server)
        planned = moves_of(cli(nova.cloud, "plan", "consolidate", "-f", "json"))
        nova.sql("cell1", "UPDATE instances SET deleted = id WHERE uuid = ?", key)
        nova.view("DELETE", f"/allocations/{key}")
        return [operation for *_, operation in planned]

    nova.add_server("anchor", "c", row={"locked": 1}, **tiny)
    nova.announce()
    assert moves(specs={"hw:mem_encryption": "false", "resources:VGPU": "0"}) == ["live-migrate"]
    assert moves("stopped") == moves(image={"hw_tpm_version": "2.0"}) == ["migrate"]
    assert moves("paused") == moves("resized") == moves(row={"task_state": "rebooting"}) == []
    assert moves(specs={"accel:device_profile": "fpga"}) == []


def test_a_server_on_a_host_that_is_down_stays_and_one_on_a_disabled_host_moves(nova, cli):
    nova.add_server("anchor", "a", row={"locked": 1})
    nova.add_server("web", "b")
    for change, moves in (("disabled = 1", 1), ("forced_down = 1", 0)):
        nova.sql("cell1", f"UPDATE services SET {change} WHERE host = 'b'")
        nova.announce()
        assert len(cli(nova.cloud, "plan", "consolidate", "-f", "json").json["moves"]) == moves


def test_the_default_zone_is_one_of_the_zones_and_namesakes_are_told_apart(nova, cli):
    servers = [nova.add_server("vm", "a", availability_zone="nova") for _ in range(2)]
    nova.add_aggregate("east", ["b"], availability_zone="east")
    nova.announce()
    ran = cli(nova.cloud, "plan", "lose", "--each", "zone")
    assert (ran.status, ran.out.splitlines()[-1]) == (1, "1 of 2 can be lost, one at a time.")
    assert all(key in ran.out for key in servers)


def test_a_loss_strands_what_nova_does_not_evacuate(nova, cli):
    nova.add_group("pair", "affinity", [nova.add_server(f"pair-{number}", "a") for number in range(2)])
    nova.add_group("alone", "affinity", [nova.add_server("alone", "a")])
    nova.add_server("vtpm", "a", specs={"hw:tpm_version": "2.0"})
    [case] = cli(nova.cloud, "plan", "lose", "--node", "a.node", "-f", "json").json["cases"]
    reasons = {each["instance"]: each["reason"] for each in case["stranded_instances"]}
    assert sorted(reasons) == ["pair-0", "pair-1", "vtpm"]
    assert ("one server at a time" in reasons["pair-0"], "vTPM" in reasons["vtpm"]) == (True, True)


def test_the_export_goes_through_all_cells_and_leaves_out_a_server_whose_host_is_gone(nova, cli):
    nova.add_cell("cell2")
    nova.add_host("far", cell="cell2")
    nova.announce()
    servers = [nova.add_server("x", host, cell=cell) for host, cell in [("a", "cell1"), ("far", "cell2")] * 3]
    api, listed = Api(nova.cloud.url, nova.cloud.token), []
    while page := api.get("nova", "servers", limit=2, marker=listed[-1] if listed else ""):
        listed += [each["id"] for each in page]
    assert listed == sorted(servers)
    lost = nova.add_server("lost", "gone", holds={})
    ran = cli(nova.cloud, "export", "instances")
    assert (len(ran.out.splitlines()), "left out 1 server whose host is gone" in ran.err, lost in ran.err) == (
        7,
        True,
        True,
    )


def test_the_exported_files_give_the_same_answer_with_no_daemon(nova, cli, tmp_path):
    twins = [nova.add_server("twin", host, specs={"hw:cpu_polcy": "dedicated"}) for host in "ab"]
    nova.add_group("web", "anti-affinity", twins)
    nova.add_server("=cmd()", "a", row={"locked": 1})
    nova.add_server("gone", None, "deleted", row={"deleted": 9, "created_at": ago(100), "deleted_at": ago(70)})
    nova.add_aggregate("east", ["a", "b"], availability_zone="east")
    nova.announce()
    for what in ("fleet", "instances", "trace"):
        ran = cli(nova.cloud, "export", what)
        assert (ran.status, ran.err) == (0, "")
        (tmp_path / what).write_text(ran.out)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "instances").read_text())))
    assert sorted(row["name"] for row in rows) == sorted([*twins, " =cmd()"])
    files = "--fleet", tmp_path / "fleet", "--instances", tmp_path / "instances"
    live, offline = (
        cli(nova.cloud, "plan", "lose", "--each", "node", *more, "-f", "json").json for more in ((), files)
    )
    assert [each["stranded"] for each in live["cases"]] == [each["stranded"] for each in offline["cases"]] == [1, 1]
    trace = list(csv.DictReader(io.StringIO((tmp_path / "trace").read_text())))
    assert [round(float(row["lifetime"] or -1)) for row in trace] == [30, -1, -1, -1]
    assert cli(None, "simulate", "--fleet", tmp_path / "fleet", "--trace", tmp_path / "trace").status == 0
