"""The policy for one request from Nova: nova.conf's, with the request's own shape and rules.

Some hosts must be asked for another shape than the rest. A request then has a variant for each such kind of host, and
the variants are tried in turn.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from oslo_config import cfg

from roost.common import config
from roost.common.names import PCPU, VCPU
from roost.common.options import Options
from roost.common.resources import Writer
from roost.common.shape import Need, RequestGroup, Shape
from roost.sched.decision.policy import Policy, load_policy
from roost.sched.filters.base import Filter, Rule
from roost.sched.filters.implied_traits import ImpliedTraits
from roost.sched.ledger.hosts import Hosts, HostState, Mask
from roost.sched.nova.db.computes import nova_nodes
from roost.sched.nova.db.state import NovaState
from roost.sched.nova.decision.devices import PciPoolFilter, Promised, pci_request_id, without_unsuited_providers
from roost.sched.nova.decision.filters import Destinations, TpmTraits
from roost.sched.nova.decision.translation import OWNER, SMT, NovaRequest
from roost.sched.nova.objects import PciRequest
from roost.sched.request import Ask

OPTIONS: Options = {"workarounds": [cfg.BoolOpt("disable_fallback_pcpu_query", default=False)]}

_ON_REBUILD = ("ImagePropertiesFilter", "IsolatedHostsFilter", "AggregateImagePropertiesIsolation")
"""A rebuild changes only the image, so only the filters that look at images apply."""


class _HostKind(Filter):
    """Keeps a variant to its kind of host."""

    def __init__(self, name: str, why_not: str, mask: Callable[[Hosts], Mask]) -> None:
        self.name, self.mask, self._why_not = name, mask, why_not

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        return [Rule(self.name, self.mask(hosts), lambda host: self._why_not)]


def _pins_from_vcpu(host: HostState) -> bool:
    return not host.capacity(PCPU) and any(cell.dedicated_cpus for cell in host.facts.cells)


_WITHOUT_PCPU = _HostKind(
    "pins from VCPU", "does not pin from VCPU", lambda hosts: hosts.where("pins", _pins_from_vcpu)
)
_WITHOUT_OWNER = _HostKind(
    f"no trait {OWNER}", f"has the trait {OWNER}", lambda hosts: ~hosts.root_traits.having([OWNER])
)


class _Variant(NamedTuple):
    shape: Shape
    kinds: tuple[_HostKind, ...] = ()


@dataclasses.dataclass(frozen=True)
class NovaPolicy:
    policy: Policy
    state: NovaState

    def variants(self, call: NovaRequest, hosts: Hosts, promised: Promised | None = None) -> list[Policy]:
        """A policy for each kind of host; no host passes two. `promised` defaults to this request's own claims."""
        return [self._policy_of(call, each, promised) for each in self._variants(call, hosts)]

    def variant_on(self, call: NovaRequest, host: HostState, promised: Promised | None = None) -> Policy:
        hosts = host.cache.hosts
        suited = (each for each in self._variants(call, hosts) if all(k.mask(hosts)[host.row] for k in each.kinds))
        return self._policy_of(call, list(suited)[-1], promised)

    def for_rebuild(self, call: NovaRequest) -> Policy:
        filters = [Destinations(call, self.state), *(each for each in self.policy.filters if each.name in _ON_REBUILD)]
        return dataclasses.replace(self.policy, filters=filters, shape=call.shape)

    def _variants(self, call: NovaRequest, hosts: Hosts) -> list[_Variant]:
        call = call._replace(shape=without_unsuited_providers(call.shape, call.spec, self.state, hosts))
        found = [_Variant(call.shape)]
        if owned := _owned_by_nova(call):
            older = _WITHOUT_OWNER.mask(hosts)[nova_nodes(hosts)]
            if not older.all():
                found = [_Variant(owned)]
                if older.any():
                    found.append(_Variant(call.shape, (_WITHOUT_OWNER,)))
        if self._falls_back(call) and _WITHOUT_PCPU.mask(hosts).any():
            keeps_trait = f"trait:{SMT}" in call.spec.flavor.extra_specs
            found += [_Variant(_on_vcpu(each.shape, keeps_trait), (*each.kinds, _WITHOUT_PCPU)) for each in found]
        return found

    def _falls_back(self, call: NovaRequest) -> bool:
        shape = call.shape
        if shape.numa is None or VCPU in shape.totals or self.state.conf.workarounds.disable_fallback_pcpu_query:
            return False
        return not any(key.startswith("resources") and key.endswith(f":{PCPU}") for key in shape.specs)

    def _policy_of(self, call: NovaRequest, variant: _Variant, promised: Promised | None) -> Policy:
        spec, filters = call.spec, self.policy.filters
        if spec.force_hosts or spec.force_nodes:
            filters = [each for each in filters if each.always_at is not None]
        if call.shape.specs.get("hw:tpm_version") or "hw_tpm_version" in call.request.image_properties:
            filters = [TpmTraits(each) if isinstance(each, ImpliedTraits) else each for each in filters]
        devices = PciPoolFilter(spec, self.state, promised or functools.partial(_promised_by_same_request, call))
        filters = [Destinations(call, self.state), *variant.kinds, *filters]
        if devices.concerns(call.shape):
            filters.append(devices)
        return dataclasses.replace(self.policy, filters=filters, shape=variant.shape)


def load_nova_policy(conf: cfg.ConfigOpts) -> Policy:
    config.register(conf, OPTIONS)
    return dataclasses.replace(load_policy(conf), candidates=nova_nodes)


def _promised_by_same_request(call: NovaRequest, host: HostState) -> Iterator[PciRequest]:
    """On Nova's hosts, a claim that has no API writer is a trial."""
    for record in host.claims:
        if record.writer is not Writer.API or record.id in call.request.instances:
            yield from call.spec.pci_requests.requests


def _owned_by_nova(call: NovaRequest) -> Shape | None:
    """The shape in which a flavor's PCI devices cannot be Cyborg's; None if it has no such devices in Placement."""
    aliased = {each.request_id for each in call.spec.pci_requests.requests if each.alias_name}
    if not aliased:
        return None

    def owned(group: RequestGroup) -> RequestGroup:
        traits = Need((*group.traits.any_of, frozenset([OWNER])), group.traits.none_of)
        return dataclasses.replace(group, traits=traits) if pci_request_id(group) in aliased else group

    groups = tuple(map(owned, call.shape.groups))
    return None if groups == call.shape.groups else dataclasses.replace(call.shape, groups=groups)


@functools.lru_cache(maxsize=256)
def _on_vcpu(shape: Shape, keeps_trait: bool) -> Shape:
    """For a host without `cpu_dedicated_set`. It counts only the guest's own CPUs, and keeps sibling threads empty."""
    assert shape.numa
    vcpus = sum(len(cell.vcpus) for cell in shape.numa.cells)

    def changed(group: RequestGroup) -> RequestGroup:
        if PCPU not in group.resources:
            return group
        resources = {name: amount for name, amount in group.resources.items() if name != PCPU} | {VCPU: vcpus}
        traits = group.traits if keeps_trait else Need(group.traits.any_of, group.traits.none_of - {SMT})
        return dataclasses.replace(group, resources=resources, traits=traits)

    return dataclasses.replace(shape, groups=tuple(map(changed, shape.groups)))
