"""Turns the shape that a user asks about into the request that nova-api would send for it."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace
from oslo_config import cfg

from roost.common import config, wire
from roost.common.context import Context, Role
from roost.common.errors import Forbidden, InvalidInput, quoted
from roost.common.instances import ProjectPlacing
from roost.common.names import DISK_GB, MEMORY_MB, VCPU, derive_id
from roost.common.resources import Kind
from roost.common.shape import as_text, parse_shape
from roost.common.shape.hardware import is_misspelt, is_unknown
from roost.common.shape.parsing import ALIAS_KEY
from roost.sched.nova import objects
from roost.sched.nova.db.catalog import find_flavor, find_group
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.decision.calls import RequestReader
from roost.sched.nova.decision.extra_specs import why_ignored
from roost.sched.nova.decision.translation import NovaRequest
from roost.sched.nova.objects import ImageMeta, InstanceGroup, NovaFlavor, PciRequest, PciRequests, RequestSpec

_NOT_IN_NOVA = ("ports", "queue", "priority", "time_limit", "preemptible", "job")
_FLAVOR_FIELDS = {VCPU: "vcpus", MEMORY_MB: "memory_mb", DISK_GB: "root_gb"}
_OF_ALIAS = ("name", "numa_policy", "live_migratable")


def request_for(nova: NovaConnections, reader: RequestReader, context: Context, asked: ProjectPlacing) -> NovaRequest:
    unsupported = [name for name in _NOT_IN_NOVA if getattr(asked, name)]
    if asked.kind is Kind.CONTAINER:
        unsupported.append("containers")
    if unsupported:
        raise InvalidInput(f"Nova's requests have no {unsupported[0].replace('_', ' ')}")
    if (asked.force or asked.avoid or asked.extra_specs or asked.hints) and not context.has(Role.AUDITOR):
        # With these, the caller could read the names and attributes of hosts out of the funnel.
        raise Forbidden("under Nova, the caller needs the admin or the auditor role to give properties, hints or nodes")
    typed = {key: as_text(value) for key, value in asked.extra_specs.items() if is_misspelt(key) or not is_unknown(key)}
    if complaint := next(why_ignored(typed), None):
        raise InvalidInput(complaint)
    scope = context.scope_within(asked.project)
    group_name = asked.group or next(iter(asked.hints.get("group", ())), None)
    with nova.api() as connection:
        flavor = find_flavor(connection, asked.flavor, context.scope) if asked.flavor else NovaFlavor(0, 0)
        group = find_group(connection, group_name, scope) if group_name else InstanceGroup()
    flavor = _changed(flavor, asked)
    spec = RequestSpec(
        derive_id("trial"),
        flavor,
        context.acting_in(asked.project).project,
        context.user_id or "",
        ImageMeta(asked.image, as_text(asked.image_properties.get("disk_format", "")), dict(asked.image_properties)),
        availability_zone=asked.zone or "",
        instance_group=group,
        scheduler_hints=asked.hints,
        pci_requests=pci_requests_of(flavor, nova.conf),
    )
    call = reader.of_spec(spec)
    return call._replace(request=replace(call.request, force=asked.force, avoid=asked.avoid))


def pci_requests_of(flavor: NovaFlavor, conf: cfg.ConfigOpts) -> PciRequests:
    """nova-api turns a flavor's aliases into requests, with the `[pci] alias` lines of its own nova.conf."""
    if not (text := flavor.extra_specs.get(ALIAS_KEY)):
        return PciRequests()
    known, requests = list(_aliases(conf)), []
    for name, count in parse_shape({}, {ALIAS_KEY: text}).aliases:
        if not (found := [each for each in known if each.get("name") == name]):
            raise InvalidInput(f"the scheduler's nova.conf has no [pci] alias {quoted(name)}: copy it from nova-api's")
        specs = [{_renamed(key): str(value) for key, value in each.items() if key not in _OF_ALIAS} for each in found]
        policy = flavor.extra_specs.get("hw:pci_numa_affinity_policy") or found[0].get("numa_policy")
        fields = {"count": count, "spec": specs, "alias_name": name, "numa_policy": policy}
        requests.append(objects.read(fields, PciRequest, f"the [pci] alias {quoted(name)}"))
    return PciRequests(tuple(requests))


def _renamed(key: str) -> str:
    return "dev_type" if key == "device_type" else key


def _aliases(conf: cfg.ConfigOpts) -> Iterator[dict[str, Any]]:
    for file in config.files_of(conf):
        for text in filter(None, file.sections.get("pci", {}).get("alias", ())):
            yield wire.decode(text, dict[str, Any], f"{file.path}: [pci] alias")


def _changed(flavor: NovaFlavor, asked: ProjectPlacing) -> NovaFlavor:
    amounts = {name.upper(): amount for name, amount in asked.resources.items()}
    specs = {f"resources:{name}": str(amount) for name, amount in amounts.items() if name not in _FLAVOR_FIELDS}
    parse_shape({VCPU: 1} | amounts, {})  # names a class or an amount that is not valid
    specs = flavor.extra_specs | specs | {key: as_text(value) for key, value in asked.extra_specs.items()}
    fields = {field: amounts[name] for name, field in _FLAVOR_FIELDS.items() if name in amounts}
    return replace(flavor, extra_specs=specs, **fields)
