"""Nova's versioned objects, as JSON. Each class here has Nova's names for the fields that Roost reads."""

import re
from typing import Any, TypeVar

import msgspec

from roost.common import wire
from roost.common.shape import Affinity
from roost.common.wire import Amount, Uuid, Value

T = TypeVar("T")

NAME = "nova_object.name"
DATA = "nova_object.data"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def read(primitive: object, kind: type[T], what: str) -> T:
    """Parse a versioned object's primitive. A null field counts as unset."""
    return wire.parse(_unwrapped(primitive), kind, what)


def write(name: str, version: str, /, **fields: object) -> dict[str, Any]:
    header = {NAME: name, "nova_object.namespace": "nova", "nova_object.version": version}
    return {**header, DATA: fields}


def as_line(text: str) -> str:
    """Text from Nova, cut to the ledger's limits: 255 characters, with no control characters."""
    return _CONTROL.sub(" ", text[:255])


def _unwrapped(value: object) -> object:
    if isinstance(value, dict):
        fields = value.get(DATA, value)
        if isinstance(fields, dict):
            return {key: _unwrapped(item) for key, item in fields.items() if item is not None}
    return [_unwrapped(item) for item in value] if isinstance(value, list) else value


class NovaFlavor(Value, frozen=True):
    vcpus: Amount
    memory_mb: Amount
    root_gb: Amount = 0
    ephemeral_gb: Amount = 0
    swap: Amount = 0
    name: str = ""
    extra_specs: dict[str, str] = {}


class ImageMeta(Value, frozen=True):
    id: str = ""
    disk_format: str = ""
    properties: dict[str, Any] = {}


class InstanceGroup(Value, frozen=True):
    uuid: Uuid | None = None
    policy: str = ""
    rules: dict[str, str] = msgspec.field(default={}, name="_rules")
    members: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()


class CellMapping(Value, frozen=True):
    uuid: str = ""


class Destination(Value, frozen=True):
    host: str = ""
    node: str = ""
    cell: CellMapping = CellMapping()
    allow_cross_cell_move: bool = False
    aggregates: tuple[str, ...] = ()
    """Each item is a comma-separated list of aggregate ids, and a host must be in one aggregate of each."""
    forbidden_aggregates: frozenset[str] = frozenset()


class NovaRequestGroup(Value, frozen=True):
    requester_id: str
    use_same_provider: bool = True
    resources: dict[str, Amount] = {}
    required_traits: frozenset[str] = frozenset()
    forbidden_traits: frozenset[str] = frozenset()
    aggregates: tuple[frozenset[str], ...] = ()
    forbidden_aggregates: frozenset[str] = frozenset()
    in_tree: str | None = None


class RequestLevelParams(Value, frozen=True):
    root_required: frozenset[str] = frozenset()
    root_forbidden: frozenset[str] = frozenset()
    same_subtree: tuple[frozenset[str], ...] = ()


class PciRequest(Value, frozen=True):
    count: Amount
    spec: tuple[dict[str, str], ...]
    request_id: str = ""
    alias_name: str = ""
    """Empty for the request of a port."""
    numa_policy: Affinity = Affinity.LEGACY


class PciRequests(Value, frozen=True):
    requests: tuple[PciRequest, ...] = ()


class NetworkMetadata(Value, frozen=True):
    physnets: frozenset[str] = frozenset()
    tunneled: bool = False


class NetworkRequest(Value, frozen=True):
    network_id: str = ""
    port_id: str = ""


class NetworkRequests(Value, frozen=True):
    objects: tuple[NetworkRequest, ...] = ()


class RequestSpec(Value, frozen=True):
    instance_uuid: Uuid
    flavor: NovaFlavor
    project_id: str = ""
    user_id: str = ""
    image: ImageMeta = ImageMeta()
    is_bfv: bool = False
    num_instances: int = 1
    availability_zone: str = ""
    ignore_hosts: tuple[str, ...] = ()
    force_hosts: tuple[str, ...] = ()
    force_nodes: tuple[str, ...] = ()
    requested_destination: Destination = Destination()
    instance_group: InstanceGroup = InstanceGroup()
    scheduler_hints: dict[str, tuple[str, ...]] = {}
    requested_resources: tuple[NovaRequestGroup, ...] = ()
    request_level_params: RequestLevelParams = RequestLevelParams()
    pci_requests: PciRequests = PciRequests()
    network_metadata: NetworkMetadata = NetworkMetadata()
    requested_networks: NetworkRequests = NetworkRequests()

    @property
    def is_rebuild(self) -> bool:
        return self.scheduler_hints.get("_nova_check_type") == ("rebuild",)


class NumaPages(Value, frozen=True):
    size_kb: Amount
    total: Amount
    used: Amount = 0
    reserved: Amount = 0


class NumaCell(Value, frozen=True):
    id: Amount
    memory: Amount
    cpuset: frozenset[Amount] = frozenset()
    pcpuset: frozenset[Amount] = frozenset()
    pinned_cpus: frozenset[Amount] = frozenset()
    siblings: tuple[frozenset[Amount], ...] = ()
    cpu_usage: Amount = 0
    memory_usage: Amount = 0
    mempages: tuple[NumaPages, ...] = ()
    network_metadata: NetworkMetadata = NetworkMetadata()
    socket: Amount = 0


class NumaTopology(Value, frozen=True):
    cells: tuple[NumaCell, ...] = ()


class PciPool(Value, frozen=True):
    count: int
    vendor_id: str = ""
    product_id: str = ""
    numa_node: Amount | None = None
    tags: dict[str, str] = {}


class PciPools(Value, frozen=True):
    objects: tuple[PciPool, ...] = ()
