"""Availability zones. A node that no aggregate puts in a zone is in the default one."""

from collections.abc import Iterable
from typing import ClassVar

from oslo_config import cfg

from roost.common.options import Options
from roost.sched.filters.base import Filter, Rule
from roost.sched.ledger.hosts import Hosts, HostState, Mask
from roost.sched.request import Ask


class Zone(Filter):
    always_at = 20
    options: ClassVar[Options] = {
        "DEFAULT": [
            cfg.StrOpt(
                "default_availability_zone", default="nova", help="The zone of a node that no aggregate puts in one."
            ),
            cfg.StrOpt("default_schedule_zone", help="The zone for a request that names none. By default, any zone."),
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._default: str = conf.default_availability_zone
        self._unless_named: str | None = conf.default_schedule_zone

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        zone = ask.request.zone or (self._unless_named and self._implied(hosts, ask))
        if not zone:
            return ()
        inside = hosts.where(("zone", zone, self._default), lambda host: self.zone_of(host) == zone)
        return [Rule(f"zone {zone}", inside, lambda host: f"is in the zone {self.zone_of(host)}, not {zone}")]

    def _implied(self, hosts: Hosts, ask: Ask) -> str | None:
        """`default_schedule_zone`, unless the instance already has claims only in other zones."""
        zones = {self.zone_of(hosts.by_id[claim.node]) for claim in ask.held if claim.node in hosts.by_id}
        return self._unless_named if not zones or self._unless_named in zones else None

    def zone_of(self, host: HostState) -> str:
        return host.zone or self._default
