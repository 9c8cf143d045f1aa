"""Keeps hosts for the leases of Blazar, OpenStack's reservation service.

Blazar has an aggregate for its free hosts and one for each host reservation, which it names after the reservation.
"""

from collections.abc import Iterable
from typing import ClassVar

from oslo_config import cfg
from oslo_utils.strutils import bool_from_string

from roost.common.options import Options
from roost.sched.filters.base import Filter, Rule
from roost.sched.filters.metadata import NOVA_PREFIX
from roost.sched.ledger.hosts import Hosts, HostState, Mask
from roost.sched.ledger.records import Aggregate
from roost.sched.request import Ask

_SECTION = "blazar:physical:host"
_INSTANCE_RESERVATION = "aggregate_instance_extra_specs:reservation"


class BlazarFilter(Filter):
    options: ClassVar[Options] = {
        _SECTION: [
            cfg.StrOpt(
                "aggregate_freepool_name", default="freepool", help="The aggregate of hosts that await a lease."
            ),
            cfg.BoolOpt(
                "allow_preemptibles",
                default=False,
                help="A flavor with blazar:preemptible=true goes to preemptible_aggregate, and nowhere else.",
            ),
            cfg.StrOpt("preemptible_aggregate", default="freepool", help="The aggregate for such flavors."),
            cfg.StrOpt("blazar_owner", default="blazar:owner", help="The metadata key that names a lease's project."),
            cfg.StrOpt("blazar_az_prefix", default="blazar_", help="How the zone of a lease's aggregate begins."),
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        own = conf[_SECTION]
        self._names: tuple[str, str] = own.aggregate_freepool_name, own.preemptible_aggregate
        self._zones: tuple[str, str] = own.blazar_az_prefix, "blazar:"
        self._owner_key: str = own.blazar_owner
        self._for_preemptibles: str | None = own.preemptible_aggregate if own.allow_preemptibles else None

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        if wanted := ask.request.hints.get("reservation"):
            leases = hosts.memo(("Blazar's", self._names, self._zones), lambda: self._by_name(hosts))
            usable = (leases[name] for name in wanted if name in leases and self._admits(leases[name], ask))
            members = [node for each in usable for node in hosts.cache.in_aggregate.get(each.id, ())]
            return [Rule("reservation", hosts.mask_of(members), lambda host: "is in no such lease of the project")]
        if _INSTANCE_RESERVATION in ask.shape.specs:
            return ()  # the flavor's own resource class and aggregate key choose the hosts
        if self._for_preemptibles and bool_from_string(ask.shape.specs.get("blazar:preemptible")):
            passes = self._only_in(hosts, [self._for_preemptibles])
            return [Rule("preemptible hosts", passes, lambda host: "is not free for Blazar's preemptible instances")]
        return [Rule("not reserved", self._only_in(hosts, []), lambda host: "is kept for Blazar's leases")]

    def _is_blazars(self, aggregate: Aggregate) -> bool:
        return _name(aggregate) in self._names or (aggregate.zone or "").startswith(self._zones)

    def _by_name(self, hosts: Hosts) -> dict[str, Aggregate]:
        return {_name(each): each for each in hosts.cache.aggregates.values() if self._is_blazars(each)}

    def _admits(self, lease: Aggregate, ask: Ask) -> bool:
        project = ask.request.project
        return bool(lease.metadata.get(project)) or lease.metadata.get(self._owner_key) == project

    def _only_in(self, hosts: Hosts, names: list[str]) -> Mask:
        """The nodes that are in just these of Blazar's aggregates."""

        def matches(host: HostState) -> bool:
            return [_name(each) for each in host.aggregates if self._is_blazars(each)] == names

        return hosts.where(("in Blazar's", self._names, self._zones, *names), matches)


def _name(aggregate: Aggregate) -> str:
    return aggregate.name.removeprefix(NOVA_PREFIX)
