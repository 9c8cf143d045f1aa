"""What an image's properties ask of a node's hypervisor."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from oslo_config import cfg
from oslo_utils import versionutils

from roost.common.errors import InvalidInput, quoted
from roost.common.options import Options
from roost.common.shape import as_text
from roost.common.shape.values import number_in
from roost.sched.filters.base import Filter, Rule
from roost.sched.ledger.hosts import Hosts, HostState, Mask
from roost.sched.request import Ask

_ARCHITECTURES = dict.fromkeys(("i386", "i486", "i586", "x86_32", "x86_32p"), "i686") | {"amd64": "x86_64"}
_HYPERVISORS = {"xapi": "xen"}
_MODES = {"pv": "xen", "hv": "hvm", "baremetal": "hvm"}


class ImagePropertiesFilter(Filter):
    options: ClassVar[Options] = {
        "filter_scheduler": [
            cfg.StrOpt("image_properties_default_architecture", help="The architecture of an image that states none.")
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._architecture: str = conf.filter_scheduler.image_properties_default_architecture or ""

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        properties = ask.request.image_properties
        if not properties and not self._architecture:
            return ()
        stated = (
            (_first(properties, "hw_architecture", "architecture") or self._architecture.lower(), _ARCHITECTURES),
            (_first(properties, "img_hv_type", "hypervisor_type"), _HYPERVISORS),
            (_first(properties, "hw_vm_mode", "vm_mode"), _MODES),
        )
        rules = []
        if wanted := tuple(aliases.get(word, word) for word, aliases in stated if word):
            rules.append(_supported(hosts, wanted))
        if versions := _first(properties, "img_hv_requested_version", "hypervisor_version_requires"):
            rules.append(_version(hosts, versions))
        if bits := _first(properties, "hw_maxphysaddr_bits"):
            rules.append(_address_bits(hosts, bits))
        return rules


def hypervisor_version(host: HostState) -> int:
    """1,002,003 for version 1.2.3, or 0 if the node states none."""
    return max(0, int(number_in(str(host.facts.capabilities.get("hypervisor_version", ""))) or 0))


def _first(properties: Mapping[str, object], *names: str) -> str:
    return next((as_text(properties[name]).lower() for name in names if name in properties), "")


def _supported(hosts: Hosts, wanted: tuple[str, ...]) -> Rule:
    def supports(host: HostState) -> bool:
        offers = host.facts.capabilities.get("supported_instances")
        return isinstance(offers, tuple) and any(set(offer.lower().split(",")).issuperset(wanted) for offer in offers)

    words = " ".join(wanted)
    return Rule(f"image {words}", hosts.where(("runs", wanted), supports), lambda host: f"cannot run {words} images")


def _version(hosts: Hosts, text: str) -> Rule:
    try:
        predicate = versionutils.VersionPredicate(text)
    except ValueError:
        raise InvalidInput(f"img_hv_requested_version must be like '>=8.0, <10', not {quoted(text)}") from None

    def dotted(host: HostState) -> str:
        return versionutils.convert_version_to_str(hypervisor_version(host))

    passes = hosts.where(("version", text), lambda h: not hypervisor_version(h) or predicate.satisfied_by(dotted(h)))
    return Rule("hypervisor version", passes, lambda host: f"has hypervisor version {dotted(host)}, not {text}")


def _address_bits(hosts: Hosts, text: str) -> Rule:
    if (wanted := number_in(text)) is None:
        raise InvalidInput(f"hw_maxphysaddr_bits must be a number, not {quoted(text)}")

    def enough(host: HostState) -> bool:
        bits = number_in(str(host.facts.capabilities.get("cpu_info:maxphysaddr:bits", "")))
        return not bits or bits >= wanted

    passes = hosts.where(("address bits", wanted), enough)
    return Rule("address bits", passes, lambda host: f"has fewer than {text} physical address bits")
