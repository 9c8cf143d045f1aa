"""Which moves Nova's API refuses for a server, whatever a scheduler would say."""

from oslo_utils.strutils import bool_from_string

from roost.common.instances import Operation
from roost.common.requests import GroupPolicy
from roost.sched.ledger.cache import Cache
from roost.sched.nova.db.servers import NovaServer
from roost.sched.nova.objects import RequestSpec

_EVACUABLE = ("active", "stopped", "error")


def lasting_obstacle(spec: RequestSpec | None, operation: Operation) -> str:
    """Why the flavor or the image rules the operation out, or ""."""
    if spec and operation is Operation.EVACUATE and _setting(spec, "hw:tpm_version"):
        return "Nova does not evacuate a server that has a vTPM"
    if spec and operation is not Operation.EVACUATE and _setting(spec, "accel:device_profile"):
        return "Nova does not migrate a server that has one of Cyborg's accelerators"
    return ""


def why_not_evacuated(server: NovaServer, cache: Cache) -> str:
    if server.state not in _EVACUABLE:
        return f"Nova does not evacuate a server that is {server.state}"
    group = server.spec and server.spec.instance_group
    if (
        group
        and group.policy == GroupPolicy.AFFINITY
        and any(k in cache.claims for k in group.members if k != server.id)
    ):
        return "Nova evacuates one server at a time, and this one must stay beside the rest of its affinity group"
    return lasting_obstacle(server.spec, Operation.EVACUATE)


def migration_of(server: NovaServer) -> Operation | None:
    """None if a plan must leave it where it is. The client's `--wait` never ends for a server that is paused."""
    spec = server.spec
    if not spec or server.task or server.locked or server.state not in ("active", "stopped"):
        return None
    if lasting_obstacle(spec, Operation.MIGRATE):
        return None
    return Operation.LIVE_MIGRATE if server.state == "active" and _can_move_live(spec) else Operation.MIGRATE


def _can_move_live(spec: RequestSpec) -> bool:
    """On every release that is supported, and with no more configuration."""
    specs = spec.flavor.extra_specs
    has_vgpu = any(key.startswith("resources") and key.endswith(":VGPU") and text != "0" for key, text in specs.items())
    has_device = has_vgpu or any(each.alias_name for each in spec.pci_requests.requests)
    is_encrypted = bool_from_string(_setting(spec, "hw:mem_encryption"))
    return not (has_device or is_encrypted or _setting(spec, "hw:pmem") or _setting(spec, "hw:tpm_version"))


def _setting(spec: RequestSpec, key: str) -> str:
    return str(spec.flavor.extra_specs.get(key) or spec.image.properties.get(key.replace(":", "_")) or "")
