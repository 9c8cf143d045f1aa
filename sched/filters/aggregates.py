"""Filters that match a request against the metadata of a node's aggregates."""

from collections.abc import Iterable, Iterator
from typing import ClassVar

from oslo_config import cfg

from roost.common.errors import quoted
from roost.common.options import Options
from roost.common.shape import as_text
from roost.common.shape.operators import parse_test
from roost.sched.filters.base import Filter, Rule
from roost.sched.filters.metadata import rows_by_value, values_of, with_key, with_value
from roost.sched.ledger.hosts import Hosts, HostState, Mask
from roost.sched.request import Ask

_SCOPE = "aggregate_instance_extra_specs:"


class AggregateInstanceExtraSpecsFilter(Filter):
    """Each extra spec in this filter's scope, or with no scope, must match a value of that aggregate metadata key."""

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterator[Rule]:
        for spec, text in ask.shape.specs.items():
            if spec.startswith(_SCOPE) or (":" not in spec and spec != "group_policy"):
                yield _satisfied(hosts, spec, text)


class AggregateTypeAffinityFilter(Filter):
    """A node whose aggregates set `instance_type` takes only the flavors listed there."""

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        return _only_for(hosts, "instance_type", ask.request.flavor)


class AggregateImagePropertiesIsolation(Filter):
    """Where a node's metadata has a key that is also a property of the image, the values must agree."""

    options: ClassVar[Options] = {
        "filter_scheduler": [
            cfg.StrOpt(
                "aggregate_image_properties_isolation_namespace",
                help="If set, AggregateImagePropertiesIsolation looks only at keys that start with this.",
            ),
            cfg.StrOpt(
                "aggregate_image_properties_isolation_separator", default=".", help="What follows that namespace."
            ),
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        namespace = conf.filter_scheduler.aggregate_image_properties_isolation_namespace
        separator = conf.filter_scheduler.aggregate_image_properties_isolation_separator
        self._prefix: str = namespace + separator if namespace else ""

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterator[Rule]:
        for key, value in ask.request.image_properties.items():
            if value and key.startswith(self._prefix):
                yield from _only_for(hosts, key, as_text(value), str(value))


def _satisfied(hosts: Hosts, spec: str, text: str) -> Rule:
    key, test = spec.removeprefix(_SCOPE), parse_test(spec, text)
    passes = hosts.memo(
        ("metadata meets", key, text), lambda: with_value(hosts, key, filter(test, rows_by_value(hosts, key)))
    )
    return Rule(f"aggregate {key}", passes, lambda host: f"is in no aggregate whose {key} is {quoted(text)}")


def _only_for(hosts: Hosts, key: str, *spellings: str) -> list[Rule]:
    """A node whose aggregates set the key passes only if one of its values is among `spellings`."""
    if not rows_by_value(hosts, key):
        return []

    def why(host: HostState) -> str:
        return f"is kept for {key} {quoted(', '.join(sorted(values_of(host, key))))}"

    passes = hosts.memo(("only for", key, spellings), lambda: ~with_key(hosts, key) | with_value(hosts, key, spellings))
    return [Rule(f"aggregate {key}", passes, why)]
