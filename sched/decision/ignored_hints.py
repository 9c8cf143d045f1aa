"""Finds hints and extra specs whose filter is not enabled. As in Nova they have no effect, but Roost warns."""

from roost.common.requests import Request
from roost.sched.decision.policy import Policy

_HINTS = {
    "same_host": "SameHostFilter",
    "different_host": "DifferentHostFilter",
    "build_near_host_ip": "SimpleCIDRAffinityFilter",
    "query": "JsonFilter",
    "reservation": "BlazarFilter",
}
_SCOPES = {
    "aggregate_instance_extra_specs": "AggregateInstanceExtraSpecsFilter",
    "capabilities": "ComputeCapabilitiesFilter",
}


def ignored_hints(policy: Policy, request: Request) -> list[str]:
    """A warning for each such filter. None quotes the request, so the set of possible warnings is small."""
    needs = {_HINTS[key]: f"the hint {key}" for key in request.hints if key in _HINTS}
    for key in request.extra_specs:
        scope, colon, _ = key.strip().partition(":")
        if colon and scope in _SCOPES:
            needs[_SCOPES[scope]] = f"an extra spec in the scope {scope}"
    return [
        f"{what} is ignored, since [filter_scheduler] enabled_filters lacks {name}"
        for name, what in needs.items()
        if all(each.name != name for each in policy.filters)
    ]
