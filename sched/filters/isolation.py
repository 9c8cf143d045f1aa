"""Nodes that are set aside: for some projects, for requests with some traits, or for some images."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np
from oslo_config import cfg

from roost.common.options import Options
from roost.sched.filters.attributes import attribute
from roost.sched.filters.base import Filter, Rule
from roost.sched.filters.metadata import rows_in, values_in, with_key, with_value
from roost.sched.ledger.hosts import Hosts, HostState, Mask
from roost.sched.ledger.records import Aggregate
from roost.sched.request import Ask

TENANT_KEY = "filter_tenant_id"


class AggregateMultiTenancyIsolation(Filter):
    """A node with any `filter_tenant_id` key takes only the projects that such keys name."""

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        if not (keys := _tenant_keys(hosts)):
            return ()
        open_to_all = hosts.memo("no tenant", lambda: ~np.logical_or.reduce([with_key(hosts, key) for key in keys]))
        passes = open_to_all | _nodes_of(hosts, ask.request.project)
        return [Rule("tenant isolation", passes, lambda host: "is kept for other projects")]


class TenantAggregates(Filter):
    """The converse of AggregateMultiTenancyIsolation: a project that aggregates name may use only their nodes."""

    always_at = 22
    options: ClassVar[Options] = {
        "scheduler": [
            cfg.BoolOpt(
                "limit_tenants_to_placement_aggregate",
                default=False,
                help="A project that the filter_tenant_id keys of some aggregates name may use only their nodes.",
            ),
            cfg.BoolOpt(
                "placement_aggregate_required_for_tenants",
                default=False,
                help="With limit_tenants_to_placement_aggregate, refuse a project that no aggregate names.",
            ),
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self.idle = not conf.scheduler.limit_tenants_to_placement_aggregate
        self._required: bool = conf.scheduler.placement_aggregate_required_for_tenants

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        project = ask.request.project
        if not self._required and project not in hosts.memo("tenants", lambda: _tenants(hosts)):
            return ()
        passes = _nodes_of(hosts, project)
        return [Rule("project's aggregates", passes, lambda host: "is in no aggregate that names the project")]


class IsolatedAggregates(Filter):
    always_at = 24
    options: ClassVar[Options] = {
        "scheduler": [
            cfg.BoolOpt(
                "enable_isolated_aggregate_filtering",
                default=False,
                help="An aggregate with trait:NAME=required takes only requests that require every such trait.",
            )
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self.idle = not conf.scheduler.enable_isolated_aggregate_filtering

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        needs = [ask.shape.root_traits, *(group.traits for group in ask.shape.groups)]
        asked = frozenset(trait for need in needs for choices in need.any_of if len(choices) == 1 for trait in choices)

        def compute() -> Mask:
            passes = np.ones(hosts.size, np.bool_)
            for aggregate in hosts.cache.aggregates.values():
                if _demanded(aggregate) - asked:
                    passes[rows_in(hosts, aggregate)] = False
            return passes

        def why(host: HostState) -> str:
            missing = set().union(*map(_demanded, host.aggregates)) - asked
            return f"is kept for requests that require {', '.join(sorted(missing))}"

        return [Rule("isolated aggregates", hosts.memo(("not isolated from", asked), compute), why)]


class IsolatedHostsFilter(Filter):
    options: ClassVar[Options] = {
        "filter_scheduler": [
            cfg.ListOpt("isolated_images", default=[], help="Images that IsolatedHostsFilter keeps to isolated_hosts."),
            cfg.ListOpt("isolated_hosts", default=[], help="The names of the nodes for isolated_images."),
            cfg.BoolOpt(
                "restrict_isolated_hosts_to_isolated_images", default=True, help="Those nodes take no other image."
            ),
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._images = frozenset(conf.filter_scheduler.isolated_images)
        self._names = frozenset(conf.filter_scheduler.isolated_hosts)
        self._exclusive: bool = conf.filter_scheduler.restrict_isolated_hosts_to_isolated_images

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        isolated = hosts.where(("isolated", self._names), lambda host: attribute(host, "host") in self._names)
        if ask.request.image in self._images:
            return [Rule("isolated image", isolated, lambda host: "is not among the isolated hosts")]
        if self._exclusive:
            return [Rule("isolated hosts", ~isolated, lambda host: "is kept for the isolated images")]
        return ()


def _tenant_keys(hosts: Hosts) -> set[str]:
    def compute() -> set[str]:
        keys = {key for aggregate in hosts.cache.aggregates.values() for key in aggregate.metadata}
        return {key for key in keys if key.startswith(TENANT_KEY)}

    return hosts.memo("tenant keys", compute)


def _tenants(hosts: Hosts) -> set[str]:
    keys = _tenant_keys(hosts)
    return {name for aggregate in hosts.cache.aggregates.values() for key in keys for name in values_in(aggregate, key)}


def _nodes_of(hosts: Hosts, project: str) -> Mask:
    passes = np.zeros(hosts.size, np.bool_)
    for key in _tenant_keys(hosts):
        passes |= with_value(hosts, key, [project])
    return passes


def _demanded(aggregate: Aggregate) -> set[str]:
    pairs = aggregate.metadata.items()
    return {key.removeprefix("trait:") for key, value in pairs if key.startswith("trait:") and value == "required"}
