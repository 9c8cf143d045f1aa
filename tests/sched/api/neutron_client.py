"""Makes Neutron's calls with the real neutron-lib client, and prints what each gives or raises, as JSON.

It runs in the peer's venv. Its arguments are the server's URL, a token, and the id of a provider with VCPU to spare.
"""

import json
import sys
import uuid

from keystoneauth1 import loading
from keystoneauth1.exceptions import HttpError
from neutron_lib.exceptions import NeutronException
from neutron_lib.placement.client import PlacementAPIClient
from oslo_config import cfg

SEGMENT, RACK, AGENT, DEVICE, SERVER = (str(uuid.UUID(int=n)) for n in range(1, 6))
ADDRESSES, BANDWIDTH = "IPV4_ADDRESS", "NET_BW_EGR_KILOBIT_PER_SEC"


def configure(url, token):
    conf = cfg.ConfigOpts()
    conf.register_opts([cfg.StrOpt("region_name"), cfg.StrOpt("endpoint_type")], "placement")
    conf.register_opts(loading.get_auth_plugin_conf_options("admin_token"), "placement")
    loading.register_auth_conf_options(conf, "placement")
    loading.register_session_conf_options(conf, "placement")
    for name, value in {"auth_type": "admin_token", "endpoint": url, "token": token}.items():
        conf.set_override(name, value, "placement")
    return conf


def outcome(call, *args):
    try:
        return call(*args)
    except (NeutronException, HttpError) as error:
        return type(error).__name__


def routed_segment(client):
    yield "no provider", outcome(client.get_inventory, SEGMENT, ADDRESSES)
    yield "no provider to take from", outcome(client.delete_resource_provider_inventory, SEGMENT, ADDRESSES)
    yield "no aggregates", outcome(client.list_aggregates, SEGMENT)
    client.create_resource_provider({"name": f"Neutron segment id {SEGMENT}", "uuid": SEGMENT})
    yield "no inventory", outcome(client.get_inventory, SEGMENT, ADDRESSES)
    yield "no inventory to delete", outcome(client.delete_resource_provider_inventory, SEGMENT, ADDRESSES)
    client.associate_aggregates(SEGMENT, [RACK])
    client.update_resource_provider_inventories(SEGMENT, {ADDRESSES: {"total": 9, "reserved": 2, "max_unit": 1}})
    grown = client.get_inventory(SEGMENT, ADDRESSES) | {"total": 20}
    yield "addresses", client.update_resource_provider_inventory(SEGMENT, grown, ADDRESSES)["total"]
    yield "aggregates", client.list_aggregates(SEGMENT)["aggregates"]
    yield "deleted twice", [outcome(client.delete_resource_provider, SEGMENT) for _ in range(2)]


def bandwidth(client, host):
    agent = {"name": "host:Open vSwitch agent", "uuid": AGENT, "parent_provider_uuid": host}
    device = {"name": "host:Open vSwitch agent:br-ex", "uuid": DEVICE, "parent_provider_uuid": AGENT}
    for _ in range(2):  # an agent reports everything again when it restarts
        client.update_trait("CUSTOM_PHYSNET_PUBLIC")
        client.ensure_resource_provider(agent)
        client.ensure_resource_provider(device)
        client.update_resource_provider_traits(DEVICE, ["CUSTOM_PHYSNET_PUBLIC"])
        client.update_resource_provider_inventories(DEVICE, {BANDWIDTH: {"total": 100}})
    yield (
        "found by name",
        [each["uuid"] for each in client.list_resource_providers(agent["name"])["resource_providers"]],
    )
    yield "name taken", outcome(client.ensure_resource_provider, device | {"name": agent["name"]})
    yield "unknown trait", outcome(client.update_resource_provider_traits, DEVICE, ["CUSTOM_UNHEARD_OF"])
    yield "old generation", outcome(client.update_resource_provider_traits, DEVICE, [], 0)
    shares = {host: {"resources": {"VCPU": 1}}, DEVICE: {"resources": {BANDWIDTH: 10}}}
    server = {"allocations": shares, "project_id": "p", "user_id": "u", "consumer_generation": None}
    client.update_allocation(SERVER, server)
    for change in (40, 60, -50):
        refusal = outcome(client.update_qos_allocation, SERVER, {DEVICE: {BANDWIDTH: change}})
        held = client.list_allocations(SERVER)["allocations"].get(DEVICE)
        yield f"bandwidth {change:+}", [refusal, held and held["resources"][BANDWIDTH]]


def main(url, token, host):
    conf = configure(url, token)
    seen = dict(routed_segment(PlacementAPIClient(conf, "placement 1.1")))
    print(json.dumps(seen | dict(bandwidth(PlacementAPIClient(conf), host))))


if __name__ == "__main__":
    main(*sys.argv[1:])
