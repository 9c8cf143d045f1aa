"""What Neutron, Cyborg, Blazar and Watcher rely on. Placement has to pass the same tests."""

import json
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.rig.needs import need, peer

NO_PROVIDER, NO_INVENTORY = "No resource provider with uuid", "No inventory of class"


@pytest.fixture(params=["view", pytest.param("placement", marks=pytest.mark.peers)])
def server(request):
    return request.getfixturevalue(request.param)


def refusal(response):
    return response.status_code, response.json()["errors"][0]["detail"]


@pytest.mark.parametrize("version", [1, 37])
@pytest.mark.parametrize("verb", ["GET", "DELETE"])
def test_neutron_can_tell_a_missing_provider_from_a_missing_inventory(server, verb, version):
    there = server.provider("segment")
    for key, name, fragment in [
        (uuid.uuid4(), "IPV4_ADDRESS", NO_PROVIDER),
        (there, "IPV4_ADDRESS", NO_INVENTORY),
        (there, "CUSTOM_UNHEARD_OF", NO_INVENTORY),
    ]:
        status, detail = refusal(server.call(verb, f"/resource_providers/{key}/inventories/{name}", version=version))
        assert (status, [each for each in (NO_PROVIDER, NO_INVENTORY) if each in detail]) == (404, [fragment])


def test_neutron_can_tell_that_the_provider_to_empty_is_missing(server):
    status, detail = refusal(server.call("DELETE", f"/resource_providers/{uuid.uuid4()}/inventories", version=37))
    assert status == 404 and NO_PROVIDER in detail


def test_neutron_can_tell_a_refused_change_of_parent(server):
    child = server.provider("agent", parent=server.provider("old"))
    body = {"name": "agent", "parent_provider_uuid": server.provider("new")}
    status, detail = refusal(server.call("PUT", f"/resource_providers/{child}", body, version=36))
    assert status == 400 and "re-parenting a provider is not currently allowed" in detail


def test_cyborg_can_delete_a_tree_in_the_reverse_of_its_listing(view):
    host = view.provider("host")
    region, card = view.provider("region", parent=host), view.provider("card", parent=host)
    view.do("PUT", f"/resource_providers/{region}", {"name": "region", "parent_provider_uuid": card})
    view.set(card, "inventories", {"FPGA": {"total": 1}})
    view.set(host, "inventories", {"VCPU": {"total": 1}})
    listed = view.get(f"/resource_providers?in_tree={card}", version=14)["resource_providers"]
    assert [each["name"] for each in listed] == ["host", "card", "region"]


@pytest.mark.peers
def test_the_real_neutron_lib_reports_segments_and_bandwidth(server, tmp_path):
    folder = peer("openstack")
    need(
        any(folder.parent.glob("lib/*/site-packages/neutron_lib")), "neutron-lib in the openstack peer (make test-long)"
    )
    script, host = Path(__file__).with_name("neutron_client.py"), server.provider("host", {"VCPU": 1})
    command = [folder / "python", script, server.url, server.token, host]
    ran = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout) == {
        "no provider": "PlacementResourceProviderNotFound",
        "no provider to take from": "PlacementResourceProviderNotFound",
        "no aggregates": "PlacementAggregateNotFound",
        "no inventory": "PlacementInventoryNotFound",
        "no inventory to delete": "PlacementInventoryNotFound",
        "addresses": 20,
        "aggregates": [str(uuid.UUID(int=2))],
        "deleted twice": [None, "PlacementResourceProviderNotFound"],
        "found by name": [str(uuid.UUID(int=3))],
        "name taken": "PlacementResourceProviderNameNotUnique",
        "unknown trait": "PlacementTraitNotFound",
        "old generation": "PlacementResourceProviderGenerationConflict",
        "bandwidth +40": [None, 50],
        "bandwidth +60": ["Conflict", 50],
        "bandwidth -50": [None, None],
    }
