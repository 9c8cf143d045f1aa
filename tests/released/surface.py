"""Lists the public names, one on each line with its parts. `python -m tests.released.surface` prints this checkout's.

A release's list is saved beside this file, under the name of its commit, and never edited.
"""

import enum
import inspect
import pkgutil
import typing
from importlib.metadata import distribution

import msgspec
from msgspec import inspect as kinds

from roost.agent.claims.journal import JournalEntry
from roost.cli.commands import build_parser
from roost.cli.sample_config import list_options
from roost.common import errors
from roost.common.clients import AgentClient, ConductorClient, SchedulerClient
from roost.common.context import Context, Role
from roost.common.http.routing import routes_in
from roost.common.instances import Flavor
from roost.common.orders import Ack, Order
from roost.common.reports import Owner
from roost.common.views import JournalView, Location, NodeBucket
from roost.conductor import api as conductor_api
from roost.conductor.api.parsing import url_parameters
from roost.conductor.state.events import Event
from roost.conductor.state.instance import Instance
from roost.sched import api as resource_view
from roost.sched.ledger.records import TABLE_NAMES
from tests.docs import pages

FOR_PLUG_INS = [
    "roost.agent.discovery:this_machine",
    "roost.agent.drivers.base:Driver",
    "roost.agent.drivers.base:DriverError",
    "roost.agent.drivers.base:Guest",
    "roost.agent.resources:ResourcePlugin",
    "roost.common.orders:GuestSpec",
    "roost.sched.ask:Ask",
    "roost.sched.filters.base:Filter",
    "roost.sched.filters.base:HostFilter",
    "roost.sched.filters.base:Rule",
    "roost.sched.hosts:Follows",
    "roost.sched.hosts:HostState",
    "roost.sched.hosts:Hosts",
    "roost.sched.resources:Demand",
    "roost.sched.resources:whole_numbers",
    "roost.sched.weights.base:Weigher",
    "roost.sched.weights.base:multiplier_option",
]
"""What the pages on plug-ins and drivers name. docs/api.md has the rest."""
JSON = {
    **{f"table {name}": kind for kind, name in TABLE_NAMES.items()},
    "table instances": Instance,
    "table instance_events": Event,
    "table flavors": Flavor,
    "journal": JournalEntry,
    "order": Order,
    "ack": Ack,
    "get_holdings": JournalView,
    "get_owners": Owner,
    "get_guest_changes": NodeBucket,
    "locate_nodes": Location,
}
"""What is stored, and what passes between daemons of different releases."""


def python_parts(name):
    """A function's parameters, an enumeration's members, or a class's attributes."""
    found = pkgutil.resolve_name(name)
    if isinstance(found, enum.EnumMeta):
        return [f"{key}:{member.value}" for key, member in found.__members__.items()]
    if inspect.isclass(found):
        return sorted(key for key in dir(found) if not key.startswith("_") and not hasattr(Exception, key))
    return []


def parameters(name):
    """`2:limit=` may be given third or by name, and has a default. `live=` may be given only by name."""
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    parts = []
    for place, each in enumerate(inspect.signature(pkgutil.resolve_name(name)).parameters.values()):
        where = "" if each.kind is each.KEYWORD_ONLY else f"{place}:"
        optional = "" if each.default is each.empty else "="
        parts.append(f"{stars[each.kind]}=" if each.kind in stars else f"{where}{each.name}{optional}")
    return parts


def python_names():
    listed = pages.rows(pages.prose("docs/api.md"), "Module")
    names = [f"{module.strip('`')}:{name}" for module, cell in listed for name in pages.code_in(cell)]
    names += [f"{errors.__name__}:{key}" for key, each in vars(errors).items() if hasattr(each, "status")]
    names += FOR_PLUG_INS
    for name in names:  # it grows by the types of public fields
        found = pkgutil.resolve_name(name)
        if inspect.isclass(found) and issubclass(found, msgspec.Struct):
            inner = (kind for field in msgspec.structs.fields(found) for kind in _classes_in(field.type))
            names += {f"{kind.__module__}:{kind.__name__}": 0 for kind in inner}.keys() - set(names)
    return sorted(names)


def python_lines():
    for name in python_names():
        found = pkgutil.resolve_name(name)
        yield f"python {name}", python_parts(name)
        if not isinstance(found, enum.EnumMeta):
            yield f"call {name}", parameters(name)
        for key in python_parts(name) if not isinstance(found, enum.EnumMeta) else ():
            if inspect.isfunction(getattr(found, key)):
                yield f"call {name}.{key}", parameters(f"{name}.{key}")


def other_lines():
    yield from _commands(build_parser())
    for section, options in list_options():
        yield f"options {section}", sorted(option.dest for option in options)
        old = sorted(f"{each.group}.{each.name}" for option in options for each in option.deprecated_opts)
        yield from [(f"old options {section}", old)] if old else ()
    for route in routes_in(conductor_api):
        fields = [*url_parameters(route).__struct_fields__, *getattr(route.body, "__struct_fields__", ())]
        roles = [f"role:{role}" for role in Role if Context(role=role).has(route.role)]
        yield f"route {route.verb} {route.path}", [*roles, f"status:{route.status}", *fields]
    for route in routes_in(resource_view):
        yield f"route {route.verb} {route.path}", [f"since:{route.since}", *(f"roles:{r}" for r in sorted(route.role))]
    for client in (SchedulerClient, ConductorClient, AgentClient):
        for name, method in client.methods.items():
            fields = msgspec.structs.fields(method.arguments)
            yield f"rpc {client.topic} {name}", [field.name + "=" * (not field.required) for field in fields]
    points = distribution("roost").entry_points
    for group in sorted(points.groups):
        yield f"entry points {group}", sorted(points.select(group=group).names)
    for name, kind in JSON.items():
        yield from _json(f"json {name}", kinds.type_info(kind))


def _classes_in(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("roost."):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from _classes_in(inner)


def _commands(parser):
    yield f"command {parser.prog}", [flag for each in parser.arguments for flag in each.option_strings]
    for child in parser.children.values():
        yield from _commands(child)


def _json(path, kind):
    match kind:
        case kinds.StructType():
            yield path, [field.encode_name for field in kind.fields]
            for field in kind.fields:
                yield from _json(f"{path}.{field.encode_name}", field.type)
        case kinds.EnumType():
            yield path, [member.value for member in kind.cls]
        case kinds.UnionType():
            for each in kind.types:
                yield from _json(path, each)
        case kinds.CollectionType():
            yield from _json(path, kind.item_type)
        case kinds.DictType():
            yield from _json(path, kind.value_type)


if __name__ == "__main__":
    for name, parts in sorted([*python_lines(), *other_lines()]):
        print(name, "|", *parts)
