"""A server goes only where its networks reach."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from roost.sched.nova.decision import routed_networks
from roost.testing.cloud import wait_until
from tests.rig.ledger import new_id
from tests.sched.nova.mock_nova import obj

pytestmark = pytest.mark.long


@pytest.fixture
def nova(nova_with, neutron):
    return nova_with(neutron.settings, hosts="abc")


def on(*requests):
    return {"requested_networks": obj(objects=[obj(**each) for each in requests])}


def test_a_network_allows_any_of_its_segments_and_a_port_with_an_address_only_its_own(nova, neutron):
    routed, other, plain = new_id(), new_id(), new_id()
    left, right = neutron.add_subnet(routed, nova, "a"), neutron.add_subnet(routed, nova, "b")
    neutron.add_subnet(other, nova, "bc")
    plain_port = neutron.add_port(plain, neutron.add_subnet(plain))
    nova.announce()
    assert nova.offers(**on({"network_id": routed})) == ["a", "b"]
    assert nova.offers(**on({"port_id": neutron.add_port(routed)})) == ["a", "b"]
    assert nova.offers(**on({"port_id": neutron.add_port(routed, right), "network_id": routed})) == ["b"]
    assert nova.offers(**on({"network_id": routed}, {"network_id": other})) == ["b"]
    assert nova.offers(**on({"port_id": plain_port}, {"network_id": "auto"})) == ["a", "b", "c"]
    apart = on({"port_id": neutron.add_port(routed, left)}, {"network_id": other})
    assert "no host that could take it is on the segments of its networks" in nova.refusal(**apart)
    assert "segments" in nova.refusal(force_hosts=["c"], **on({"network_id": routed}))
    assert "Neutron does not have" in nova.refusal(**on({"port_id": new_id()}))


def test_neutron_is_asked_once_for_a_network_and_again_for_a_new_subnet(nova, neutron):
    routed, plain = new_id(), new_id()
    plain_port = neutron.add_port(plain, neutron.add_subnet(plain))
    for _ in range(3):
        nova.offers(**on({"port_id": plain_port, "network_id": plain}))
    assert neutron.asked == ["/v2.0/subnets"]
    assert nova.offers(**on({"network_id": routed})) == ["a", "b", "c"]
    neutron.add_subnet(routed, nova, "a")
    nova.announce()
    assert nova.offers(**on({"network_id": routed})) == ["a"]
    assert nova.offers(**on({"port_id": neutron.add_port(routed, neutron.add_subnet(routed, nova, "c"))})) == ["c"]


def test_while_neutron_fails_only_networks_that_are_not_known_are_refused(nova, neutron, monkeypatch):
    monkeypatch.setattr(routed_networks, "FRESH_S", 0)
    neutron.add_subnet(known := new_id(), nova, "a")
    assert nova.offers(**on({"network_id": known})) == ["a"]
    neutron.status = 503
    assert nova.offers(**on({"network_id": known})) == ["a"]
    assert nova.refusal(**on({"network_id": new_id()})).endswith("Roost: Neutron does not answer")


def test_a_request_that_waits_for_neutron_holds_up_no_other(nova, neutron):
    neutron.add_subnet(network := new_id(), nova, "a")
    neutron.answering.clear()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(nova.offers, **on({"network_id": network}))
        wait_until(lambda: neutron.asked)
        assert nova.offers() == ["a", "b", "c"]
        assert not waiting.done()
        neutron.answering.set()
        assert waiting.result() == ["a"]
