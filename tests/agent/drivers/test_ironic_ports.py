"""A machine's Neutron port, on a real Ironic with its network interface `flat` and a mock Neutron."""

import gc
import logging
import secrets
from contextlib import ExitStack, closing

import pytest

from roost.agent.drivers.base import DriverError, Guest
from roost.common.errors import InvalidInput
from roost.common.guests import GuestConfig, GuestStatus
from roost.common.orders import GuestSpec
from roost.testing.cloud import wait_until
from tests.agent.drivers import services, sites
from tests.agent.drivers.sites import guest, make_claim

pytestmark = pytest.mark.peers

GOLD = {"CUSTOM_GOLD": 1}


class Site:
    """One machine with one interface, a network named after its shard, and a relay before each service."""

    def __init__(self, ironic, ironic_relay, folder, stack):
        self.ironic, self.ironic_relay, self.folder, self.stack = ironic, ironic_relay, folder, stack
        self.neutron_relay = stack.enter_context(services.HttpRelay(ironic.neutron.url))
        self.shard = ironic.new_shard()
        self.network = ironic.neutron.add_network(self.shard)
        self.machine = ironic.enrol(self.shard, self.shard, network_interface="flat")
        self.mac = f"52:{secrets.token_bytes(5).hex(':')}"
        ironic.call("POST", "ports", {"node_uuid": self.machine, "address": self.mac})

    def driver(self, **options):
        options = {"network": self.shard, "neutron_endpoint_override": self.neutron_relay.url} | options
        settings = sites.ironic_settings(self.ironic_relay.url, self.shard, **options)
        return self.stack.enter_context(closing(sites.make_driver(self.folder, settings)))

    @property
    def ports(self):
        return self.ironic.neutron.ports_on(self.network)

    @property
    def vifs(self):
        return [vif["id"] for vif in self.ironic.call("GET", f"nodes/{self.machine}/vifs")["vifs"]]

    @property
    def is_clean(self):
        return (self.ports, self.vifs, self.ironic.stored(self.machine)) == ([], [], {})


@pytest.fixture
def site(ironic, relay, tmp_path):
    with ExitStack() as stack:
        yield Site(ironic, relay, tmp_path, stack)


@pytest.mark.parametrize("by_id", [False, True])
def test_a_machine_has_a_port_for_as_long_as_its_guest(site, by_id):
    driver = site.driver(network=site.network if by_id else site.shard)
    claim, other = make_claim(driver, GOLD), make_claim(driver, GOLD)
    for _ in range(2):
        driver.create(claim, GuestSpec("m", image="tiny", config=GuestConfig("#cloud-config")))
    driver.destroy(other)

    [port] = site.ports
    assert (site.vifs, port["mac_address"]) == ([port["id"]], site.mac)
    assert site.ironic_relay.paths.index(f"/v1/nodes/{site.machine}/vifs") < site.ironic_relay.paths.index(
        f"/v1/nodes/{site.machine}/states/provision"
    )
    status = GuestStatus((port["fixed_ips"][0]["ip_address"],))
    assert driver.status_of([claim]) == {claim.id: status}
    assert driver.status_of([other, claim]) == {claim.id: status, other.id: GuestStatus()}
    assert driver.guests() == [Guest(claim, True)]

    driver.destroy(claim)
    driver.destroy(claim)
    assert site.is_clean


def test_lost_answers_make_no_second_port_and_leave_none(site):
    driver = site.driver()
    site.neutron_relay.loses, site.ironic_relay.loses = {"POST", "DELETE"}, {"POST", "DELETE"}

    driver.create(claim := make_claim(driver, GOLD), guest())
    assert [port["id"] for port in site.ports] == site.vifs != []
    driver.destroy(claim)

    assert site.is_clean
    assert site.neutron_relay.loses == site.ironic_relay.loses == set()


@pytest.mark.parametrize("cut_at", ["/vifs", "/states/provision"])
@pytest.mark.parametrize("resumed", [False, True])
def test_another_agent_finishes_or_undoes_a_deployment_that_was_cut_short(site, cut_at, resumed):
    first, standby = site.driver(operation_timeout=60), site.driver(network="")
    site.ironic_relay.fails, site.ironic_relay.status = lambda path: path.endswith(cut_at), 403
    with pytest.raises(DriverError, match="status 403"):
        first.create(make_claim(first, GOLD), guest())
    site.ironic_relay.fails = lambda path: False
    [port], [(claim, *_)] = site.ports, standby.guests()

    if resumed:
        standby.create(claim, guest())
        assert (site.ports, site.vifs) == ([port], [port["id"]])
    standby.destroy(claim)

    assert site.is_clean


def test_a_machine_keeps_its_claim_until_its_ports_are_gone_and_is_off_before_that(site):
    driver = site.driver()
    driver.create(claim := make_claim(driver, GOLD), guest())
    site.ironic.neutron.add_port({name: site.ports[0][name] for name in ("network_id", "device_id", "device_owner")})
    site.neutron_relay.fails, site.neutron_relay.status = lambda path: "/ports/" in path, 403
    with pytest.raises(DriverError, match="Neutron refused with status 403"):
        driver.destroy(claim)
    assert (driver.guests(), len(site.ports)) == ([Guest(claim, False)], 2)

    site.neutron_relay.fails = lambda path: False
    site.driver().destroy(claim)

    assert site.is_clean


@pytest.mark.parametrize("deleted", [False, True])
def test_the_port_goes_though_the_machine_was_torn_down_or_deleted_in_ironic(site, deleted):
    driver = site.driver()
    driver.create(claim := make_claim(driver, GOLD), guest())
    site.ironic.change(site.machine, "provision", "deleted")
    wait_until(lambda: site.ironic.call("GET", f"nodes/{site.machine}")["provision_state"] == "available")
    if deleted:
        wait_until(lambda: not site.ironic.call("GET", f"nodes/{site.machine}")["reservation"])
        site.ironic.call("DELETE", f"nodes/{site.machine}")
    assert site.ports

    driver.destroy(claim)

    assert site.ports == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("absent", "Neutron has 0 such networks"),
        ("twice", "Neutron has 2 such networks"),
        ("full", "Neutron refused with status 409: no more IP addresses"),
        ("down", "Neutron"),
        ("no interface", "not enough free physical ports"),
    ],
)
def test_a_port_that_cannot_be_had_fails_at_once_and_leaves_nothing(site, fault, message):
    driver = site.driver(network="absent" if fault == "absent" else site.shard, operation_timeout=3600)
    site.ironic.neutron.networks[site.network]["full"] = fault == "full"
    site.neutron_relay.fails = lambda path: fault == "down"
    if fault == "twice":
        site.ironic.neutron.add_network(site.shard)
    if fault == "no interface":
        [interface] = site.ironic.call("GET", f"nodes/{site.machine}/ports")["ports"]
        site.ironic.call("DELETE", f"ports/{interface['uuid']}")

    with pytest.raises(DriverError, match=message):
        driver.create(claim := make_claim(driver, GOLD), guest())
    site.neutron_relay.fails = lambda path: False
    driver.destroy(claim)

    assert site.is_clean


def test_an_outage_of_neutron_keeps_the_last_addresses_and_is_logged_once(site, caplog):
    driver = site.driver()
    driver.create(claim := make_claim(driver, GOLD), guest())
    site.neutron_relay.fails = lambda path: True

    assert driver.status_of([claim]) == driver.status_of([claim]) == {}

    [line] = [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]
    assert "Neutron is unavailable" in line


def test_a_network_needs_neutrons_url_where_there_is_no_catalog(tmp_path):
    with pytest.raises(InvalidInput, match="needs neutron_endpoint_override"):
        sites.make_driver(tmp_path, sites.ironic_settings("http://127.0.0.1:1", "s", network="metal"))


def test_a_reload_closes_the_old_connections(site):
    gc.disable()  # the collector would close them too, at some later time
    site.stack.callback(gc.enable)
    neutron = site.stack.enter_context(services.Neutron())
    driver = site.driver(neutron_endpoint_override=neutron.url)
    claim = make_claim(driver, GOLD)

    for _ in range(3):
        driver.status_of([claim])
        assert neutron.connections
        driver.reload(driver.conf)
        wait_until(lambda: not neutron.connections, 10)
