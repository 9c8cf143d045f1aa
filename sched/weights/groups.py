"""Soft server-group policies: preferences that never refuse a request."""

from collections.abc import Callable
from typing import ClassVar

from roost.common.requests import GroupPolicy
from roost.sched.filters.groups import members_on
from roost.sched.filters.member_counts import other_members_near
from roost.sched.ledger.hosts import Hosts, HostState, Rows, Vector
from roost.sched.request import Ask
from roost.sched.weights.base import Weigher, multiplier_option


class _SoftPolicy(Weigher):
    policy: ClassVar[GroupPolicy]
    sign: ClassVar[int]

    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector | None:
        group = ask.request.group
        if group is None or group.policy is not self.policy:
            return None
        return self.sign * other_members_near(hosts, ask, group).take(rows)

    def per_node(self, hosts: Hosts, ask: Ask) -> Callable[[HostState], float] | None:
        group = ask.request.group
        return None if group is None or group.domain else lambda host: self.sign * members_on(host, group)


class ServerGroupSoftAffinityWeigher(_SoftPolicy):
    policy = GroupPolicy.SOFT_AFFINITY
    sign = 1
    options = multiplier_option("soft_affinity_weight_multiplier", 1.0, "How much being beside the group counts.", 0)


class ServerGroupSoftAntiAffinityWeigher(_SoftPolicy):
    policy = GroupPolicy.SOFT_ANTI_AFFINITY
    sign = -1
    options = multiplier_option("soft_anti_affinity_weight_multiplier", 1.0, "How much being apart from it counts.", 0)
