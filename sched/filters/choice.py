"""What the request itself says of nodes: their kind, their driver's features, and which to force or avoid."""

from collections.abc import Iterable

from roost.common.resources import Feature
from roost.sched.ask import Ask
from roost.sched.filters.base import Filter, Rule, always, unlimited
from roost.sched.hosts import Hosts, Mask


class Choice(Filter):
    always_at = 10

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        request = ask.request
        if kind := request.kind:
            runs = hosts.where(("kind", kind), lambda host: kind in host.facts.kinds)
            yield Rule(f"kind {kind}", runs, lambda host: f"cannot run the kind {kind}")
        for feature in request.features:
            yield _feature_rule(hosts, feature)
        if request.force:
            yield Rule("forced nodes", hosts.mask_of(request.force), lambda host: "is not among the forced nodes")
        if request.avoid:
            yield Rule(
                "avoided nodes", ~hosts.mask_of(request.avoid), lambda host: "is to be avoided", always, room=unlimited
            )


def _feature_rule(hosts: Hosts, feature: Feature) -> Rule:
    able = hosts.where(("feature", feature), lambda host: feature in host.facts.features)
    return Rule(f"driver can {feature}", able, lambda host: f"has a driver that cannot {feature}")
