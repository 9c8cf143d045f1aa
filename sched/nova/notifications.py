"""Nova's `scheduler.select_destinations.start` and `.end` notifications, in the formats that nova.conf asks for."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from oslo_config import cfg

from roost.common import config
from roost.common.daemon.notifications import NotificationSender
from roost.common.options import Options
from roost.sched.nova import objects
from roost.sched.nova.objects import DATA, NAME

OPTIONS: Options = {
    "notifications": [
        cfg.StrOpt("notification_format", default="unversioned", choices=["both", "versioned", "unversioned"]),
        cfg.ListOpt("versioned_notifications_topics", default=["versioned_notifications"]),
    ]
}

_PAYLOADS = {
    "RequestSpec": (
        "RequestSpecPayload 1.1 instance_uuid project_id user_id availability_zone flavor ignore_hosts image "
        "instance_group numa_topology pci_requests num_instances requested_destination retry scheduler_hints"
    ),
    "Flavor": (
        "FlavorPayload 1.4 flavorid memory_mb vcpus root_gb ephemeral_gb name swap rxtx_factor vcpu_weight disabled "
        "is_public extra_specs projects description"
    ),
    "ImageMeta": (
        "ImageMetaPayload 1.0 id name status visibility protected checksum owner size virtual_size container_format "
        "disk_format created_at updated_at tags direct_url min_ram min_disk properties"
    ),
    "InstanceGroup": "ServerGroupPayload 1.1 uuid name user_id project_id policies members hosts policy",
    "InstanceNUMATopology": "InstanceNUMATopologyPayload 1.0 instance_uuid cells emulator_threads_policy",
    "InstanceNUMACell": (
        "InstanceNUMACellPayload 1.2 id cpuset pcpuset cpuset_reserved memory pagesize cpu_topology cpu_pinning_raw "
        "cpu_policy cpu_thread_policy"
    ),
    "VirtCPUTopology": "VirtCPUTopologyPayload 1.0 sockets cores threads",
    "InstancePCIRequests": "InstancePCIRequestsPayload 1.0 instance_uuid requests",
    "InstancePCIRequest": "InstancePCIRequestPayload 1.1 count spec alias_name request_id numa_policy",
    "Destination": "DestinationPayload 1.0 aggregates host node cell",
    "SchedulerRetries": "SchedulerRetriesPayload 1.0 num_attempts",
    "CellMapping": "CellMappingPayload 2.0 uuid name disabled",
}
"""By an object's class, its payload's class, version and fields. A cell's URLs are left out: they have passwords."""
_IMAGE_PROPERTIES = "ImageMetaPropsPayload", "1.20"
_SECRET_PROPERTY = "hw_ephemeral_encryption_secret_uuid"
_CONTEXT = ("request_id", "global_request_id", "user_id", "project_id")
"""What is copied from the caller's context, which also holds a token."""


class NovaNotifications(NotificationSender):
    def __init__(self, nova: cfg.ConfigOpts, host: str) -> None:
        config.register(nova, OPTIONS)
        super().__init__(nova)
        own = nova.notifications
        formats = {
            "unversioned": (self.notifier(f"scheduler.{host}"), unversioned_payload),
            "versioned": (
                self.notifier(f"nova-scheduler:{host}", own.versioned_notifications_topics),
                versioned_payload,
            ),
        }
        self._formats = [each for name, each in formats.items() if own.notification_format in (name, "both")]

    def announce(self, phase: str, context: Mapping[str, Any], spec: Any) -> None:
        """`spec` is the primitive of a RequestSpec that has been parsed."""
        if self.enabled:
            self.offer(partial(self._send, phase, {key: context.get(key) for key in _CONTEXT}, spec))

    def _send(self, phase: str, context: dict[str, Any], spec: Any) -> None:
        for notifier, payload_of in self._formats:
            notifier.info(context, f"scheduler.select_destinations.{phase}", payload_of(spec))


def unversioned_payload(primitive: Any) -> dict[str, Any]:
    spec = _plain(primitive)
    flavor, names = spec["flavor"], ("numa_topology", "pci_requests", "project_id", "user_id", "availability_zone")
    properties = {name: spec[name] for name in names if name in spec} | {"uuid": spec["instance_uuid"]}
    properties |= {name: flavor.get(name) for name in ("root_gb", "ephemeral_gb", "memory_mb", "vcpus")}
    return {
        "request_spec": {
            "num_instances": spec.get("num_instances", 1),
            "image": spec.get("image") or {},
            "instance_properties": properties,
            "instance_type": flavor,
        }
    }


def versioned_payload(primitive: Any) -> Any:
    spec, payload = primitive[DATA], _payload(primitive | {NAME: "RequestSpec"})
    fields = payload[DATA]
    fields |= {name: next(iter(spec.get(name) or ()), None) for name in ("force_hosts", "force_nodes")}
    groups = _plain(spec.get("security_groups") or {}).get("objects", ())
    fields["security_groups"] = [group.get("uuid") or group.get("name") for group in groups]
    for part in filter(None, (fields["numa_topology"], fields["pci_requests"])):
        part[DATA]["instance_uuid"] = part[DATA]["instance_uuid"] or spec["instance_uuid"]
    return payload


def _payload(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_payload, value))
    if not isinstance(value, dict) or DATA not in value:
        return value
    kind, fields = value.get(NAME), value[DATA]
    if kind == "ImageMetaProps":
        return objects.write(*_IMAGE_PROPERTIES, **{k: v for k, v in fields.items() if k != _SECRET_PROPERTY})
    if kind not in _PAYLOADS:
        return None
    name, version, *names = _PAYLOADS[kind].split()
    copied = {
        each: _payload(fields.get(each)) for each in names if kind != "Destination" or fields.get(each) is not None
    }
    if kind == "Destination":
        copied.setdefault("aggregates", None)
    elif kind == "InstanceGroup":
        copied["rules"] = fields.get("_rules") or {}
    elif kind == "SchedulerRetries":
        copied["hosts"] = [node.get("hypervisor_hostname") for node in _plain(fields["hosts"])["objects"]]
    return {**objects.write(name, version), DATA: copied}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.get(DATA, value).items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
