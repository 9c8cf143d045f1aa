"""The arguments that describe a shape, and where it may go."""

import re
from argparse import Namespace
from collections.abc import Collection
from fractions import Fraction
from typing import Any

from roost.cli.client.conductor import Api
from roost.cli.output import warn
from roost.cli.parsing.command import arg
from roost.common.errors import InvalidInput, quoted
from roost.common.sharing.durations import parse_duration

KINDS = ("vm", "container", "baremetal")
AMOUNTS = (
    arg("--vcpus", metavar="N", help="CPUs"),
    arg("--ram", metavar="MIB", help="memory in MiB, or with a unit: 4G"),
    arg("--disk", metavar="GIB", help="disk in GiB, or with a unit: 1T"),
    arg("--resource", action="append", default=[], metavar="CLASS=N", help="any resource class, as in PGPU=1"),
    arg(
        "--property",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an extra spec, as in hw:cpu_policy=dedicated",
    ),
)
SHAPE = (arg("--flavor", help="a stored shape; the five flags below replace parts of it"), *AMOUNTS)
PLACING = (
    *SHAPE,
    arg("--kind", choices=KINDS, help="default: the flavor's, or else whatever the chosen node runs"),
    arg("--image", default="", help="what the guest starts from, as the node's driver names it"),
    arg("--image-property", action="append", default=[], metavar="KEY=VALUE", help="as in hw_architecture=x86_64"),
    arg("--publish", action="append", default=[], metavar="HOST:GUEST", help="a container's port: 8080:80, 53:53/udp"),
    arg("--group", help="a server group"),
    arg("--zone", help="an availability zone"),
    arg("--hint", action="append", default=[], metavar="KEY=VALUE", help="a scheduler hint, as in Nova"),
    arg("--force-node", action="append", default=[], metavar="NODE", help="use only these nodes (admin)"),
    arg("--avoid-node", action="append", default=[], metavar="NODE", help="do not use these nodes (admin)"),
    arg("--project", help="act in this project, and not in the token's (admin)"),
    arg("--priority", type=int, default=0, metavar="N", help="higher goes first in the queue (default: 0)"),
    arg("--time-limit", metavar="TIME", help="end it this long after it starts, as in 90m or 4h"),
    arg("--preemptible", action="store_true", help="borrow idle room: it is evicted when another instance needs that"),
)

_PORT = re.compile(r"([0-9]{1,5}):([0-9]{1,5})(?:/(tcp|udp))?", re.IGNORECASE)
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,6})?)\s*(?:([KMGT])(?:i?B)?)?", re.IGNORECASE)


def resources_of(args: Namespace) -> dict[str, int]:
    """Amounts by resource class, from whichever of `--vcpus`, `--ram`, `--disk` and `--resource` the command has."""
    resources = {}
    if (vcpus := getattr(args, "vcpus", None)) is not None:
        resources["VCPU"] = _count("--vcpus", vcpus)
    if (ram := getattr(args, "ram", None)) is not None:
        resources["MEMORY_MB"] = _size("--ram", ram, "M")
    if args.disk is not None:
        resources["DISK_GB"] = _size("--disk", args.disk, "G")
    for name, text in pairs("--resource", args.resource):
        amount = _count(f"--resource {name}", text)
        if (first := resources.setdefault(name.upper(), amount)) != amount:
            raise InvalidInput(f"{name.upper()} is given twice, as {first} and as {amount}")
    return resources


def amounts_of(args: Namespace) -> dict[str, Any]:
    return {"resources": resources_of(args), "extra_specs": dict(pairs("--property", args.property))}


def shape_of(args: Namespace) -> dict[str, Any]:
    shape = amounts_of(args)
    if not (args.flavor or shape["resources"] or shape["extra_specs"]):
        raise InvalidInput("give a shape: --flavor F, or amounts such as --vcpus 2 --ram 4G --disk 20")
    return {"flavor": args.flavor, **shape}


def placing_of(args: Namespace, *, has_cloud: bool = True) -> dict[str, Any]:
    hints: dict[str, list[str]] = {}
    for key, value in pairs("--hint", args.hint):
        hints.setdefault(key, []).append(value)
    shape = shape_of(args)
    for node in args.avoid_node if has_cloud else ():
        Api().get("nodes", node)  # catches typos: the scheduler ignores unknown names, which may be removed nodes
    if args.publish:
        shape["ports"] = [_port(text) for text in args.publish]
    if args.time_limit is not None:
        shape["time_limit"] = parse_duration(args.time_limit, "--time-limit")
    shape |= {name: value for name in ("priority", "preemptible") if (value := getattr(args, name))}
    if args.project is not None:
        shape["project"] = args.project
    return shape | {
        "kind": args.kind,
        "image": args.image,
        "image_properties": dict(pairs("--image-property", args.image_property)),
        "group": args.group,
        "zone": args.zone,
        "hints": hints,
        "force": args.force_node,
        "avoid": args.avoid_node,
    }


def warn_of_ignored_specs(keys: Collection[str]) -> None:
    if any(key.strip().lower().startswith("hw:") for key in keys):
        from roost.common.shape.hardware import ignored_specs

        for warning in ignored_specs(keys):
            warn(warning)


def pairs(flag: str, texts: list[str]) -> list[tuple[str, str]]:
    split = [text.partition("=") for text in texts]
    for key, equals, _ in split:
        if not key.strip() or not equals:
            raise InvalidInput(f"{flag} takes KEY=VALUE, not {quoted(key + equals)}")
    return [(key.strip(), value.strip()) for key, _, value in split]


def limit_of(name: str, text: str) -> int:
    """An amount of a resource class. Memory and disk may have a unit."""
    unit = {"MEMORY_MB": "M", "DISK_GB": "G"}.get(name)
    return _size(name, text, unit) if unit else _count(name, text)


def _port(text: str) -> dict[str, object]:
    match = _PORT.fullmatch(text.strip())
    if not match or not all(1 <= int(number) <= 65535 for number in match.group(1, 2)):
        raise InvalidInput(f"--publish takes HOST:GUEST or HOST:GUEST/udp, with ports 1 to 65535, not {quoted(text)}")
    return {"host": int(match[1]), "guest": int(match[2]), "protocol": (match[3] or "tcp").lower()}


def _count(flag: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text.strip()):
        raise InvalidInput(f"{flag} must be a whole number of 0 or more, not {quoted(text)}")
    return int(text)


def _size(flag: str, text: str, unit: str) -> int:
    if match := _SIZE.fullmatch(text.strip()):
        amount = Fraction(match[1]) * Fraction(1024) ** ("KMGT".index((match[2] or unit).upper()) - "KMGT".index(unit))
        if amount.denominator == 1:
            return int(amount)
        raise InvalidInput(f"{flag} must come to a whole number of {unit}iB, and {quoted(text)} does not")
    raise InvalidInput(f"{flag} must be a whole number of {unit}iB, or a size such as 4G, not {quoted(text)}")
