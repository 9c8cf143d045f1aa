"""Stored server groups. A name is unique within its project; the members are the claims that carry the id."""

import heapq

from msgspec.structs import asdict

from roost.common.claims import DomainRule
from roost.common.context import Context
from roost.common.errors import Conflict, InvalidInput, NotFound, did_you_mean, quoted
from roost.common.groups import GroupDetail, GroupView, Member, NewGroup
from roost.common.names import derive_id
from roost.common.requests import Group, GroupPolicy
from roost.sched.ledger.cache import Cache

MAX_PER_PROJECT = 5000


def create_group(cache: Cache, caller: Context, new: NewGroup) -> Group:
    """Idempotent: a retry with the same request id returns the same group."""
    if new.max_server_per_host != 1 and new.policy is not GroupPolicy.ANTI_AFFINITY:
        raise InvalidInput(f"max_server_per_host goes only with anti-affinity, not with {new.policy}")
    key = derive_id("group", caller.project, caller.request_id or "", new.name)
    group = Group(key, new.policy, new.max_server_per_host, new.domain, new.name, caller.project)
    own = _by_name(cache, caller.project)
    if own.get(new.name, group) != group:
        raise Conflict(f"a group named {quoted(new.name)} exists")
    if new.name not in own and len(own) >= MAX_PER_PROJECT:
        raise Conflict(f"a project may have at most {MAX_PER_PROJECT} groups: delete some first")
    cache.put(group)
    return group


def find_group(cache: Cache, caller: Context, name_or_id: str) -> Group:
    """A name is looked up only in the caller's own project. An admin finds another project's groups by id."""
    if (group := cache.groups.get(name_or_id)) and caller.scope in (None, group.project):
        return group
    own = _by_name(cache, caller.project)
    if name_or_id not in own:
        hint = did_you_mean(name_or_id, own) or "; `roost group list` shows them"
        raise NotFound(f"there is no group {quoted(name_or_id)}{hint}")
    return own[name_or_id]


def page_of_groups(cache: Cache, caller: Context, marker: str, limit: int) -> list[Group]:
    scope = caller.scope
    keys = (key for key, group in cache.groups.items() if key > marker and scope in (None, group.project))
    return [cache.groups[key] for key in heapq.nsmallest(limit, keys)]


def domain_rule_of(group: Group) -> DomainRule | None:
    """None unless the group has a hard policy over a failure domain: no change of aggregates can break any other."""
    if not group.domain or group.policy not in (GroupPolicy.AFFINITY, GroupPolicy.ANTI_AFFINITY):
        return None
    return DomainRule(group.domain, group.max_server_per_host if group.policy is GroupPolicy.ANTI_AFFINITY else None)


def group_view(cache: Cache, group: Group) -> GroupView:
    return GroupView(**asdict(group), instances=len({claim.instance for claim in cache.in_group.members(group.id)}))


def group_detail(cache: Cache, group: Group) -> GroupDetail:
    places = {
        (cache.providers[claim.node].name, claim.instance)
        for claim in cache.in_group.members(group.id)
        if claim.node in cache.providers
    }
    members = [Member(instance, node) for node, instance in sorted(places)]
    return GroupDetail(**asdict(group_view(cache, group)), members=members)


def _by_name(cache: Cache, project: str) -> dict[str, Group]:
    return {group.name: group for group in cache.groups.values() if group.project == project}
