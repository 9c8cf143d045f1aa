"""The scheduler's Prometheus metrics. No label names a node or an instance."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from roost.common.requests import Refusal

_BUCKETS_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.decision = Histogram(
            "roost_decision_seconds", "Time to decide for one instance.", registry=registry, buckets=_BUCKETS_S
        )
        self.claims = Counter(
            "roost_claim_changes",
            "Claims that were reserved, claimed, dropping, released or lapsed.",
            ["change"],
            registry=registry,
        )
        self.shed = Counter("roost_shed_requests", "Calls that were answered with busy.", registry=registry)
        self.evictions = Counter(
            "roost_evictions", "Evictions that were ordered, or abandoned when overdue.", ["change"], registry=registry
        )
        self._refusals = Counter(
            "roost_refusals", "Refused requests, by the rule that left no node.", ["reason"], registry=registry
        )
        for change in ("reserved", "claimed", "dropping", "released", "lapsed"):
            self.claims.labels(change)
        for change in ("ordered", "abandoned"):
            self.evictions.labels(change)

    def refused(self, refusal: Refusal) -> None:
        rule = next((step.rule for step in refusal.explanation.steps if not step.left), "no nodes")
        self._refusals.labels("gave up" if refusal.explanation.gave_up else _label(rule)).inc()


def _label(rule: str) -> str:
    """A rule's name without the parts that come from the request, so that callers cannot create unbounded labels."""
    if rule in ("in service", "no nodes", "held room"):
        return rule
    word = rule.removeprefix("no ").partition(" ")[0]
    return "custom resource" if word.startswith("CUSTOM_") else word
