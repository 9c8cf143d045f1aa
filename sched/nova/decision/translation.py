"""Translates a RequestSpec into Roost's terms. An unsupported feature raises `InvalidInput` that names it."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from oslo_utils.strutils import bool_from_string

from roost.common import wire
from roost.common.errors import InvalidInput
from roost.common.names import DISK_GB, MEMORY_MB, VCPU
from roost.common.requests import Request
from roost.common.shape import Affinity, Need, RequestGroup, Shape, as_text
from roost.common.shape.parsing import ALIAS_KEY
from roost.sched.decision.policy import Policy
from roost.sched.nova import objects
from roost.sched.nova.decision.extra_specs import shape_specs
from roost.sched.nova.objects import ImageMeta, RequestSpec, as_line

OWNER = "OWNER_NOVA"
"""Every host reports it since Nova 34."""
SMT = "HW_CPU_HYPERTHREADING"
TPM_MODELS = frozenset({"COMPUTE_SECURITY_TPM_TIS", "COMPUTE_SECURITY_TPM_CRB"})
_REQUIRED_BY = {
    ("os:secure_boot", "required"): "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
    ("hw:maxphysaddr_mode", "passthrough"): "COMPUTE_ADDRESS_SPACE_PASSTHROUGH",
    ("hw:maxphysaddr_mode", "emulate"): "COMPUTE_ADDRESS_SPACE_EMULATED",
    ("hw:firmware_stateless", "true"): "COMPUTE_SECURITY_STATELESS_FIRMWARE",
    ("hw:pci_numa_affinity_policy", "socket"): "COMPUTE_SOCKET_PCI_NUMA_AFFINITY",
    ("hw:cpu_thread_policy", "require"): SMT,
}
_ENCRYPTION = {
    "amd-sev": "HW_CPU_X86_AMD_SEV",
    "amd-sev-es": "HW_CPU_X86_AMD_SEV_ES",
    "amd-sev-snp": "HW_CPU_X86_AMD_SEV_SNP",
    "intel-tdx": "HW_CPU_X86_INTEL_TDX",
}


class NovaRequest(NamedTuple):
    """One translated request from Nova. `spec` is kept for the fields that only the Nova-specific filters read."""

    spec: RequestSpec
    request: Request
    shape: Shape
    segments: Mapping[str, frozenset[str]] = {}
    """For each routed network or port, the segments of which the host must be on one."""


def amounts_of(flavor: objects.NovaFlavor, *, from_volume: bool = False) -> dict[str, int]:
    disk_gb = flavor.ephemeral_gb - (-flavor.swap // 1024) + (0 if from_volume else flavor.root_gb)
    return {VCPU: flavor.vcpus, MEMORY_MB: flavor.memory_mb, DISK_GB: disk_gb}


def translate(spec: RequestSpec, instances: Sequence[str], policy: Policy) -> NovaRequest:
    flavor, image, destination = spec.flavor, _image_properties(spec.image), spec.requested_destination
    # nova-api has turned the aliases into PCI requests.
    specs = {key: as_line(text) for key, text in flavor.extra_specs.items() if key != ALIAS_KEY}
    hints = {key: values for key, values in spec.scheduler_hints.items() if key != "source_cell"}
    if destination.allow_cross_cell_move and destination.cell.uuid:
        hints["source_cell"] = (destination.cell.uuid,)
    fields = {
        "instances": instances,
        "resources": amounts_of(flavor, from_volume=spec.is_bfv),
        "extra_specs": specs | dict(_traits(spec, specs, image)),
        "group": _group(spec.instance_group),
        "zone": spec.availability_zone or None,
        "project": spec.project_id,
        "user": spec.user_id,
        "flavor": as_line(flavor.name),
        "image": spec.image.id,
        "image_properties": image,
        "hints": hints,
    }
    request = wire.parse(fields, Request, "the request")
    if len(set(instances)) < len(instances):
        raise InvalidInput("instance_uuids has the same id twice")
    all_specs = tuple((key, str(text)) for key, text in request.extra_specs.items())
    shape = policy.shaper.shape_of(replace(request, extra_specs=_shaping(all_specs)))
    return NovaRequest(spec, request, _with_groups(_completed(shape, all_specs), spec))


@functools.lru_cache(maxsize=1024)
def _shaping(specs: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return shape_specs(dict(specs))


@functools.lru_cache(maxsize=1024)
def _completed(shape: Shape, specs: tuple[tuple[str, str], ...]) -> Shape:
    """Filters see every extra spec. The TPM's model is left to `TpmTraits`."""

    def without_model(group: RequestGroup) -> RequestGroup:
        kept = tuple(names for names in group.traits.any_of if not names <= TPM_MODELS)
        return dataclasses.replace(group, traits=Need(kept, group.traits.none_of))

    implied = not any(key.startswith("trait") and key.endswith(tuple(TPM_MODELS)) for key, _ in specs)
    groups = tuple(map(without_model, shape.groups)) if implied else shape.groups
    return dataclasses.replace(shape, groups=groups, specs=dict(specs))


def _group(group: objects.InstanceGroup) -> dict[str, object] | None:
    if not group.uuid or not group.policy:
        return None
    limit = group.rules.get("max_server_per_host", "1")
    return {"id": group.uuid, "policy": group.policy, "max_server_per_host": int(limit) if limit.isdecimal() else limit}


def _image_properties(image: ImageMeta) -> dict[str, str]:
    """Image properties in their flat Glance form. Nova has gathered some of them into lists."""
    found = {"disk_format": image.disk_format} if image.disk_format else {}
    for key, value in image.properties.items():
        if key == "traits_required":
            found |= {f"trait:{trait}": "required" for trait in value}
        elif key == "hw_numa_cpus":
            found |= {f"{key}.{cell}": ",".join(map(str, sorted(cpus))) for cell, cpus in enumerate(value)}
        elif key == "hw_numa_mem":
            found |= {f"{key}.{cell}": str(memory_mb) for cell, memory_mb in enumerate(value)}
        elif not isinstance(value, list | dict):
            found[key] = as_line(as_text(value))
    return found


def _traits(spec: RequestSpec, specs: Mapping[str, str], image: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Extra specs for the traits by which nova-compute shows that it has a feature."""

    def values(key: str) -> set[str]:
        return {text.lower() for text in (specs.get(key), image.get(key.replace(":", "_"))) if text}

    required = [trait for (key, value), trait in _REQUIRED_BY.items() if value in values(key)]
    if any(map(bool_from_string, values("hw:mem_encryption"))):
        models = values("hw:mem_encryption_model") or {"amd-sev"}
        required += [_ENCRYPTION[model] for model in models & _ENCRYPTION.keys()]
    if any(bool_from_string(each.get("remote_managed")) for pci in spec.pci_requests.requests for each in pci.spec):
        required.append("COMPUTE_REMOTE_MANAGED_PORTS")
    yield from ((f"trait:{trait}", "required") for trait in required)
    if "isolate" in values("hw:cpu_thread_policy"):
        yield f"trait:{SMT}", "forbidden"  # nova-compute does not keep sibling threads empty


def _with_groups(shape: Shape, spec: RequestSpec) -> Shape:
    """Add the request groups, aggregates and traits that Nova asks for. With none, return the same, cached shape."""
    destination, root = spec.requested_destination, spec.request_level_params
    member_of = Need(
        tuple(frozenset(ids.split(",")) for ids in destination.aggregates), destination.forbidden_aggregates
    )
    root_traits = _need(root.root_required, root.root_forbidden)
    if not (spec.requested_resources or member_of or root_traits or shape.affinity):
        return shape
    groups = [group if group.suffix else dataclasses.replace(group, aggregates=member_of) for group in shape.groups]
    groups += [_request_group(group, spec) for group in spec.requested_resources]
    if len({group.suffix for group in groups}) < len(groups):
        raise InvalidInput("two request groups have the same requester_id")
    # nova-api has put the flavor's PCI affinity policy into each PCI request.
    return dataclasses.replace(
        shape, groups=tuple(groups), root_traits=root_traits, same_subtree=root.same_subtree, affinity=None
    )


def _request_group(group: objects.NovaRequestGroup, spec: RequestSpec) -> RequestGroup:
    if not group.use_same_provider:
        raise InvalidInput(f"Roost cannot spread the request group {group.requester_id} over several providers")
    request_id = group.requester_id.rpartition("-")[0]
    policies = (pci.numa_policy for pci in spec.pci_requests.requests if pci.request_id == request_id)
    return RequestGroup(
        group.requester_id,
        {name: amount for name, amount in group.resources.items() if amount},
        _need(group.required_traits, group.forbidden_traits),
        Need(group.aggregates, group.forbidden_aggregates),
        group.in_tree,
        next(policies, Affinity.PREFERRED),
    )


def _need(required: frozenset[str], forbidden: frozenset[str]) -> Need:
    return Need(tuple(frozenset([name]) for name in sorted(required)), forbidden)
