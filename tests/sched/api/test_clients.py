"""Placement's own suite and clients, against `roost up`."""

import json
import subprocess
import uuid
from pathlib import Path

import pytest

from roost.testing.cloud import write_config
from tests.rig.deployment import Daemon
from tests.rig.needs import peer
from tests.rig.ports import free_port


@pytest.fixture
def url(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "api": {"auth_strategy": "noauth2"},
        "scheduler": {"bind": address},
        "conductor": {"bind": "127.0.0.1:0"},
    }
    config, fleet = write_config(tmp_path / "roost.conf", settings), tmp_path / "fleet.yaml"
    fleet.write_text("nodes: []")
    command = ["roost", "up", "--state-dir", tmp_path / "state", "--fleet", fleet, "--config-file", config]
    daemon = Daemon(command, tmp_path / "log").start()
    try:
        daemon.expect()
        yield f"http://{address}"
    finally:
        daemon.stop()
    assert "Traceback" not in daemon.log


@pytest.mark.peers
def test_placements_suite_passes(url):
    command = [peer("openstack") / "python", Path(__file__).with_name("conformance.py"), url]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert ran.stdout == "856 passed, 0 failed\n", ran.stdout + ran.stderr


@pytest.mark.peers
def test_the_openstack_command_reports_and_allocates(url, tmp_path):
    env = {"HOME": str(tmp_path), "OS_AUTH_TYPE": "admin_token", "OS_TOKEN": "admin", "OS_ENDPOINT": url}

    def openstack(words):
        command = [peer("openstack") / "openstack", *words.split(), "-f", "json"]
        ran = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    key = openstack("resource provider create array")["uuid"]
    openstack(f"resource provider inventory set {key} --resource DISK_GB=100")
    openstack(
        f"resource provider allocation set {uuid.uuid4()} --allocation rp={key},DISK_GB=30 --project-id p --user-id u"
    )
    [candidate] = openstack("allocation candidate list --resource DISK_GB=70")
    assert (candidate["resource provider"], candidate["inventory used/capacity"]) == (key, "DISK_GB=30/100")


def test_openstacksdk_reports_with_a_roost_token(view):
    import openstack
    from keystoneauth1 import session, token_endpoint

    client = session.Session(token_endpoint.Token(view.url, view.token), session=view.session)
    placement = openstack.connection.Connection(session=client, placement_endpoint_override=view.url).placement
    placement.create_resource_class(name="CUSTOM_IOPS")
    provider = placement.create_resource_provider(name="array")
    placement.create_resource_provider_inventory(
        provider, resource_class="CUSTOM_IOPS", total=9, resource_provider_generation=0
    )
    view.allocate({provider.id: {"CUSTOM_IOPS": 5}})
    assert [each.name for each in placement.resource_providers(resources="CUSTOM_IOPS:4")] == ["array"]
    assert list(placement.resource_providers(resources="CUSTOM_IOPS:5")) == []
    with pytest.raises(openstack.exceptions.ConflictException, match="array has allocations"):
        placement.delete_resource_provider(provider)
