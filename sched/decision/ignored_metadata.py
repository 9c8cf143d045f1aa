"""Finds aggregate metadata whose filter or weigher is off. As in Nova it has no effect, but Roost warns."""

from collections.abc import Iterable

from roost.common.errors import quoted
from roost.sched.decision.policy import Policy
from roost.sched.filters.isolation import TENANT_KEY

_FILTERS = {
    "instance_type": "AggregateTypeAffinityFilter",
    "max_instances_per_host": "AggregateNumInstancesFilter",
    "max_io_ops_per_host": "AggregateIoOpsFilter",
}


def ignored_metadata(policy: Policy, keys: Iterable[str]) -> list[str]:
    """A warning for each key that has a fixed meaning, and that nothing in the policy reads."""
    enabled = {each.name for each in policy.filters}
    multipliers = [each.multiplier_key for each in policy.weighers if each.multiplier_key]
    reasons = ((key, _why_ignored(key, enabled, multipliers)) for key in keys)
    return [f"the key {quoted(key)} is ignored, since {reason}" for key, reason in reasons if reason]


def _why_ignored(key: str, enabled: set[str], multipliers: list[str]) -> str:
    if key.endswith("_weight_multiplier"):
        return "" if key in multipliers else "no weigher in use has that multiplier"
    if key.startswith("trait:"):
        return "" if "IsolatedAggregates" in enabled else "[scheduler] enable_isolated_aggregate_filtering is off"
    if key.startswith(TENANT_KEY) and "TenantAggregates" in enabled:
        return ""
    reader = "AggregateMultiTenancyIsolation" if key.startswith(TENANT_KEY) else _FILTERS.get(key)
    return f"[filter_scheduler] enabled_filters lacks {reader}" if reader and reader not in enabled else ""
