"""A host's configuration changes under its guests, in a whole cloud."""

import json
import logging

import pytest

from roost.common.context import Context
from roost.testing import wait_until
from tests.agent.discovery.sysfs import Server

CARD = "0000:3b:00.0"
SMALL = {"VCPU": 2, "MEMORY_MB": 64}


def change(cloud, how, settings=None, fleet=None):
    before = cloud.scheduler.get_node_specs(Context())
    if how == "reload":
        cloud.reload("agent", settings, fleet)
    else:
        cloud.stop("agent")
        for path in (cloud.folder / "agent").glob("journal.sqlite*") if how == "no journal" else ():
            path.unlink()
        cloud.start_agent(fleet, settings=settings)
    wait_until(lambda: cloud.scheduler.get_node_specs(Context()) != before)


def card_as(server, **rule):
    return server.settings(pci={"device_spec": json.dumps({"vendor_id": "10de", **rule})})


def sets(server, shared, dedicated):
    return server.settings(compute={"cpu_shared_set": shared, "cpu_dedicated_set": dedicated})


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path, sockets=1, threads=1)
    server.device(CARD, "10de:20b5")
    return server


@pytest.mark.parametrize(
    ("how", "before"),
    [
        ("reload", "FPGA"),
        pytest.param("restart", "PGPU", marks=pytest.mark.long),
        pytest.param("no journal", "PGPU", marks=pytest.mark.long),
    ],
)
def test_a_claimed_card_is_offered_anew_only_once_it_is_free(server, local_cloud, caplog, how, before):
    caplog.set_level(logging.INFO)
    cloud = local_cloud()
    cloud.start_agent(settings=card_as(server, resource_class=before))
    assert cloud.build("first", {"VCPU": 1, before: 1}).state == "active"
    change(cloud, how, card_as(server, resource_class="PGPU", shares=2))

    reason = cloud.build("second", {"VCPU": 1, "PGPU": 1}).reason
    assert reason.startswith("no node has room for it now") and f"holds hardware back: the device {CARD}" in reason
    assert caplog.text.count("holding hardware back node=agent") == 1

    cloud.delete("first")
    wait_until(lambda: not cloud.used("agent"))
    assert cloud.build("third", {"VCPU": 1, "PGPU": 1}).state == "active"
    assert "no longer holding hardware back node=agent" in caplog.text


def test_a_fleet_files_device_is_known_by_its_name(local_cloud):
    def fleet(name):
        return {"nodes": [{"name": "A", "resources": SMALL, "devices": [{"name": "gpu", "resources": {name: 1}}]}]}

    cloud = local_cloud(fleet("VGPU"))
    assert cloud.build("first", {"VGPU": 1}).state == "active"
    change(cloud, "reload", fleet=fleet("PGPU"))
    assert "the device gpu0 is claimed as VGPU" in cloud.build("second", {"PGPU": 1}).reason


@pytest.mark.parametrize("how", ["reload", pytest.param("no journal", marks=pytest.mark.long)])
def test_swapped_cpu_sets_give_no_cpu_twice(server, local_cloud, caplog, how):
    cloud = local_cloud()
    cloud.start_agent(settings=sets(server, "0-1", "2-3"))
    assert cloud.build("pinned", SMALL, extra_specs={"hw:cpu_policy": "dedicated"}).state == "active"
    change(cloud, how, sets(server, "2-3", "0-1"))
    cause = "the shared set has CPU 2-3, which a pinned guest holds"
    assert cause in cloud.build("shared", SMALL).reason
    assert f'cause="{cause}"' in caplog.text


@pytest.mark.long
def test_the_audit_names_what_is_held_back_and_by_whom(server, local_cloud, cli):
    server.pages(0, 2048, 32)
    cloud = local_cloud()
    cloud.start_agent(settings=card_as(server, resource_class="FPGA") | sets(server, "0-1", "2-3"))
    specs = {"hw:cpu_policy": "dedicated", "hw:mem_page_size": "2MB"}
    first = cloud.build("first", SMALL | {"FPGA": 1}, extra_specs=specs)
    assert cli(cloud, "audit").status == 0

    server.pages(0, 2048, 32, surplus=32)
    change(cloud, "restart", card_as(server, resource_class="PGPU") | sets(server, "2-3", "0-1"))
    ran = cli(cloud, "audit", "-f", "json")
    found = {each["kind"]: each["detail"] for each in ran.json["differences"]}
    assert (ran.status, found.keys()) == (1, {"device-held-back", "cpu-held-back", "pages-held-back"})
    assert CARD in found["device-held-back"] and "CPU 2-3" in found["cpu-held-back"]
    assert all(first.id in detail for detail in found.values())

    cloud.delete("first")
    assert cli(cloud, "audit").status == 0
