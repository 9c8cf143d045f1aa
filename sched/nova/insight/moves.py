"""The request that Nova would send to migrate or evacuate a server."""

from collections.abc import Iterator

from msgspec.structs import replace

from roost.common.errors import InvalidInput
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Provider
from roost.sched.nova.db.computes import fact
from roost.sched.nova.db.servers import NovaServer
from roost.sched.nova.decision.calls import RequestReader
from roost.sched.nova.decision.translation import NovaRequest, translate
from roost.sched.nova.objects import CellMapping, Destination, NovaRequestGroup, RequestSpec

Devices = list[tuple[Provider, dict[str, int]]]
"""What a server holds on the providers below its host."""

_OF_PORTS = ("CUSTOM_PHYSNET_", "CUSTOM_VNIC_TYPE_")
_PCI_DEVICE = "COMPUTE_MANAGED_PCI_DEVICE"


def stored_spec(server: NovaServer) -> RequestSpec:
    if server.spec is None:
        raise InvalidInput(server.fault)
    return server.spec


def devices_of(cache: Cache, server: NovaServer) -> Devices:
    record = cache.claims.get(server.id)
    held = (
        (cache.providers.get(key), amounts) for key, amounts in (record.claim.allocations if record else {}).items()
    )
    return [(each, amounts) for each, amounts in held if each and each.parent and _is_home(cache, each.root, server)]


def move_of(reader: RequestReader, server: NovaServer, devices: Devices, *, may_stay: bool = False) -> NovaRequest:
    """Raises `InvalidInput` if there can be none. It may ask Neutron."""
    spec = replace(
        stored_spec(server),
        force_hosts=(),
        force_nodes=(),
        ignore_hosts=() if may_stay else (server.host,),
        requested_destination=Destination(cell=CellMapping(server.cell)),
    )
    if devices:
        of_flavor = translate(spec, [server.id], reader.policy).shape.totals
        others = [(each, {k: v for k, v in amounts.items() if k not in of_flavor}) for each, amounts in devices]
        spec = replace(spec, requested_resources=tuple(_groups(spec, others)))
    return reader.of_spec(spec)


def _is_home(cache: Cache, root: str, server: NovaServer) -> bool:
    return fact(cache.hosts.by_id[root], "nodename") == server.node


def _groups(spec: RequestSpec, devices: Devices) -> Iterator[NovaRequestGroup]:
    """Nova stores no request groups for ports, accelerators and PCI devices, so they are made from what is held."""
    aliased = [each for each in spec.pci_requests.requests if each.alias_name]
    asked = {name.strip().upper() for each in aliased for one in each.spec for name in one.get("traits", "").split(",")}
    number = 0
    for provider, amounts in filter(lambda each: each[1], devices):
        is_pci = bool(aliased) and _PCI_DEVICE in provider.traits
        wanted = asked if is_pci else ()
        traits = frozenset(
            name
            for name in provider.traits
            if name.startswith(_OF_PORTS) or name.removeprefix("CUSTOM_") in wanted or name in wanted
        )
        pieces = [{name: 1} for name, count in amounts.items() for _ in range(count)] if is_pci else [amounts]
        for piece in pieces:
            yield NovaRequestGroup(f"{aliased[0].request_id if is_pci else 'held'}-{number}", True, piece, traits)
            number += 1
