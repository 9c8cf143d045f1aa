"""`roost nova replay`, with a Resource View API that serves no Nova in the place of Placement."""

import hashlib
import json

import pytest

from roost.sched.nova.decision import routed_networks
from tests.rig.ledger import new_id
from tests.rig.ports import free_port
from tests.sched.nova.mock_nova import MockNova, obj

pytestmark = pytest.mark.long


@pytest.fixture
def nova(tmp_path, local_cloud):
    nova = MockNova(tmp_path)
    nova.connect(local_cloud())
    nova.add_host("a", traits=["HW_CPU_X86_AVX2"], stock={"VCPU": 64, "MEMORY_MB": 65536, "DISK_GB": 1000})
    nova.add_host("b", traits=["COMPUTE_ACCELERATORS"])
    return nova


def test_each_server_that_could_not_move_is_listed_with_the_cause(nova, cli):
    stale = {"ignore_hosts": ["b"], "force_hosts": ["a"], "scheduler_hints": {"_nova_check_type": ["rebuild"]}}
    nova.add_server("plain", "a", specs={"hw:cpu_polcy": "dedicated"}, destination={"host": "a"}, **stale)
    nova.add_server("on a volume", "a", flavor={"root_gb": 500}, holds={"VCPU": 2}, row={"image_ref": ""})
    nova.add_server("choosy", "a", specs={"trait:HW_CPU_X86_AVX2": "required"})
    nova.add_server("large", "a", flavor={"vcpus": 7})
    nova.add_group("web", "anti-affinity", [nova.add_server(f"web-{host}", host) for host in "ab"])
    nova.add_server("broken", "a", specs={"hw:cpu_policy": "dedicted"})
    nova.add_server("fpga", "a", flavor={"vcpus": 1}, specs={"accel:device_profile": "fpga"})
    nova.add_server("no spec", "a")
    nova.sql("api", "DELETE FROM request_specs WHERE id = (SELECT max(id) FROM request_specs)")
    nova.add_server("garbled", "a")
    nova.sql("api", "UPDATE request_specs SET spec = '{' WHERE id = (SELECT max(id) FROM request_specs)")
    nova.add_server("never booted", None, "error", "cell0")
    nova.add_server("deleted", "a", holds={}, row={"deleted": 1}, flavor={"vcpus": 99})
    nova.add_host("machine", stock={"CUSTOM_GOLD": 1}, hypervisor_type="ironic")
    nova.add_server("metal", "machine", holds={"CUSTOM_GOLD": 1}, image={"x": obj()})

    ran = cli(None, "nova", "replay", nova.conf_with(), "-f", "json")

    assert (ran.status, ran.json["servers"], ran.json["bare_metal"]) == (1, 10, 1)
    found = {each["name"]: (each["kind"], each["cause"]) for each in ran.json["stuck"]}
    wanted = {
        "choosy": ("never", "b.node lacks the trait HW_CPU_X86_AVX2"),
        "large": ("now", "b.node is short of 1 VCPU"),
        "web-a": ("now", "anti-affinity 0"),
        "web-b": ("now", "anti-affinity 0"),
        "broken": ("request", "hw:cpu_policy must be"),
        "fpga": ("nova", "Cyborg"),
        "no spec": ("request", "no request spec"),
        "garbled": ("request", "its request spec"),
    }
    assert found.keys() == wanted.keys()
    assert all(found[name][0] == kind and words in found[name][1] for name, (kind, words) in wanted.items()), found


def test_it_writes_to_neither_and_follows_the_filters_of_nova_conf(nova, cli):
    def state():
        for name in ("api", "cell1"):
            nova.sql(name, "PRAGMA wal_checkpoint(TRUNCATE)")
        files = [hashlib.sha256((nova.folder / f"{name}.db").read_bytes()).digest() for name in ("api", "cell1")]
        return files, nova.view("GET", "/resource_providers")

    nova.add_server("web", "a")
    nova.add_aggregate("theirs", ["b"], filter_tenant_id="other")
    before = state()
    ran = cli(None, "nova", "replay", nova.conf_with())
    assert (ran.status, ran.out) == (0, "1 of 1 server could move.\n")
    isolating = nova.conf_with(filter_scheduler={"enabled_filters": "AggregateMultiTenancyIsolation"})
    assert "b.node is kept for other projects" in cli(None, "nova", "replay", isolating).out
    assert state() == before


@pytest.mark.parametrize(
    ("placement", "status", "words"),
    [
        ({}, 2, "Nova's [placement] has no auth_type"),
        ({"auth_type": "pasword"}, 2, "Nova's [placement] is not valid"),
        ({"auth_type": "password", "password": "secret"}, 2, "auth_url"),
        ({"auth_type": "admin_token", "token": "secret", "endpoint": "VIEW"}, 1, "[placement] are refused"),
        ({"auth_type": "admin_token", "token": "secret", "endpoint": "CLOSED"}, 1, "cannot read Placement"),
    ],
)
def test_a_placement_that_cannot_be_read_is_named(nova, cli, placement, status, words):
    urls = {"VIEW": nova.cloud.view_url, "CLOSED": f"http://127.0.0.1:{free_port()}"}
    ran = cli(None, "nova", "replay", nova.conf_with(placement={k: urls.get(v, v) for k, v in placement.items()}))
    assert (ran.status, words in ran.err, "secret" in ran.err) == (status, True, False), ran.err


def test_a_cell_that_cannot_be_read_fails_the_replay_and_hides_no_other(nova, cli):
    nova.add_server("web", "a")
    nova.add_cell("cell2")
    nova.sql("cell2", "DROP TABLE compute_nodes")
    ran = cli(None, "nova", "replay", nova.conf_with())
    assert (ran.status, ran.out) == (1, "1 of 1 server could move.\n")
    assert "the servers of the cell cell2 were not tried" in ran.err


def test_a_spec_from_before_projects_were_stored_is_of_its_servers_project(nova, cli):
    nova.add_server("old", "a", project_id=None, row={"project_id": "ours"})
    nova.add_aggregate("ours", ["b"], filter_tenant_id="ours")
    isolating = nova.conf_with(filter_scheduler={"enabled_filters": "AggregateMultiTenancyIsolation"})
    assert cli(None, "nova", "replay", isolating).status == 0


def test_a_neutron_that_is_down_costs_only_the_servers_that_need_it(nova, neutron, cli, monkeypatch):
    monkeypatch.setattr(routed_networks, "PAUSE_S", 0)
    neutron.status = 503
    nova.add_server("plain", "a")
    interfaces = json.dumps([{"id": new_id(), "network": {"id": new_id()}}])
    nova.insert("cell1", "instance_info_caches", instance_uuid=nova.add_server("web", "a"), network_info=interfaces)
    ran = cli(None, "nova", "replay", nova.conf_with(**neutron.settings), "-f", "json")
    assert (ran.json["servers"], [(each["name"], each["kind"]) for each in ran.json["stuck"]]) == (
        2,
        [("web", "untried")],
    )
