"""Run by Nova's Python. It prints a RequestSpec, and the payloads that nova-scheduler would send for it."""

import types
import uuid

from oslo_serialization import jsonutils
from oslo_utils import netutils

netutils.get_my_ipv4, netutils.get_my_ipv6 = lambda: "127.0.0.1", lambda: "::1"  # or they are guessed with a socket


def main():
    from nova import objects, rpc

    objects.register_all()
    rpc.NOTIFIER = types.SimpleNamespace(is_enabled=lambda: True)  # or payloads stay empty
    rpc.CONF.set_override("notification_format", "both", "notifications")
    from nova.notifications.objects.request_spec import RequestSpecPayload

    key = str(uuid.UUID(int=1))
    sizes = {"vcpus": 2, "memory_mb": 512, "root_gb": 1, "ephemeral_gb": 0, "swap": 0}
    cell = objects.CellMapping(uuid=key, name="one", disabled=False, database_connection="mysql://u:secret@db/nova")
    guest_cell = objects.InstanceNUMACell(id=0, cpuset={0}, pcpuset={1}, memory=512, cpu_policy="mixed")
    device = objects.InstancePCIRequest(count=1, spec=[{"vendor_id": "10de"}], alias_name="gpu", request_id=key)
    tried = objects.ComputeNodeList(objects=[objects.ComputeNode(hypervisor_hostname="tried")])
    spec = objects.RequestSpec(
        instance_uuid=key,
        project_id="project",
        user_id="user",
        num_instances=2,
        availability_zone="east",
        flavor=objects.Flavor(
            name="small", flavorid="1", disabled=False, is_public=True, extra_specs={"a": "b"}, **sizes
        ),
        image=objects.ImageMeta.from_dict({"id": key, "name": "image", "properties": {"hw_disk_bus": "scsi"}}),
        numa_topology=objects.InstanceNUMATopology(cells=[guest_cell]),
        pci_requests=objects.InstancePCIRequests(requests=[device]),
        instance_group=objects.InstanceGroup(uuid=key, name="web", policy="anti-affinity", members=[key], hosts=["a"]),
        requested_destination=objects.Destination(host="b", cell=cell),
        retry=objects.SchedulerRetries(num_attempts=1, hosts=tried),
        security_groups=objects.SecurityGroupList(objects=[objects.SecurityGroup(name="default")]),
        scheduler_hints={"group": [key]},
        force_hosts=["b"],
        force_nodes=None,
        ignore_hosts=["a"],
    )
    sent = jsonutils.dumps(spec.obj_to_primitive())
    unversioned = rpc.JsonPayloadSerializer().serialize_entity(
        None, {"request_spec": spec.to_legacy_request_spec_dict()}
    )
    versioned = RequestSpecPayload(spec)
    versioned.obj_reset_changes(recursive=True)
    print(f"[{sent}, {jsonutils.dumps(unversioned)}, {jsonutils.dumps(versioned.obj_to_primitive())}]")


main()
