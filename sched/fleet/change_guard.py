"""Rejects a change of aggregates or pools that would break the placement of existing instances.

An instance must stay in the zone that it requested, its node must keep access to its pool, and a hard group policy
over a failure domain must keep holding. Only new violations count, so an existing one can always be repaired.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from roost.common.claims import DomainRule
from roost.common.errors import Conflict
from roost.common.names import DISK_GB
from roost.common.requests import GroupPolicy
from roost.common.resources import Writer
from roost.sched.decision.policy import Policy
from roost.sched.filters.metadata import values_of
from roost.sched.filters.zone import Zone
from roost.sched.fleet.groups import domain_rule_of
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState

LISTED = 1000
"""The most instances in an error's data."""
NAMED = 10
"""The most instances in an error's message."""

Violation = tuple[str, str]
"""An instance, and the violation, worded to follow "this would"."""


@contextmanager
def guard_placements(
    cache: Cache, policy: Policy, roots: Collection[str], writers: Collection[Writer] = tuple(Writer)
) -> Iterator[None]:
    """Raise `Conflict` if the block's changes break placements on these nodes. The loop then rolls them back."""
    hosts = [cache.hosts.by_id[root] for root in roots if root in cache.on_node and root in cache.hosts.by_id]
    zones = next(each for each in policy.filters if isinstance(each, Zone))
    before = set(_violations(cache, zones, hosts, writers))
    yield
    if new := set(_violations(cache, zones, hosts, writers)) - before:
        harms = sorted({harm for _, harm in new})
        instances = sorted({instance for instance, _ in new})
        harm = " and ".join(harms[:3]) + (", and more" if len(harms) > 3 else "")
        rest = f" and {len(instances) - NAMED} more" if len(instances) > NAMED else ""
        raise Conflict(
            f"this would {harm}; first move or delete {', '.join(instances[:NAMED])}{rest}",
            instances=instances[:LISTED],
        )


def _violations(cache: Cache, zones: Zone, hosts: list[HostState], writers: Collection[Writer]) -> Iterator[Violation]:
    groups = set()
    for host in hosts:
        zone, seen = zones.zone_of(host), {provider.id for provider in (*host.tree, *host.pools)}
        for claim in (record.claim for record in host.claims if record.writer in writers):
            if claim.zone and claim.zone != zone:
                yield claim.instance, f"take {host.name} out of the zone {claim.zone}, which was asked for"
            for key, amounts in claim.allocations.items():
                if key not in cache.providers:
                    continue
                name = cache.providers[key].name
                if key not in seen:
                    yield claim.instance, f"cut {host.name} off from the pool {name}, which it uses"
                elif DISK_GB in amounts and claim.pool not in ("", name):
                    yield claim.instance, f"rename the pool {claim.pool}, by whose name agents find their disks"
            if claim.group:
                groups.add(claim.group)
    for key in groups:
        yield from _broken_policies(cache, key)


def _broken_policies(cache: Cache, key: str) -> Iterator[Violation]:
    """A group that was deleted, lost in a restore or never stored is known by what its members' claims note."""
    stored = cache.groups.get(key)
    rules = {domain_rule_of(stored)} if stored else {claim.domain_rule for claim in cache.in_group.members(key)}
    for rule in filter(None, rules):
        policy = GroupPolicy.AFFINITY if rule.most is None else GroupPolicy.ANTI_AFFINITY
        for instance in _misplaced(cache, key, rule):
            yield instance, f"break the {policy} of the group {stored.name if stored else key} over {rule.domain}"


def _misplaced(cache: Cache, group: str, rule: DomainRule) -> set[str]:
    claims = [claim for claim in cache.in_group.members(group) if claim.node in cache.hosts.by_id]
    in_place: dict[str, set[str]] = {}
    for claim in claims:
        for place in values_of(cache.hosts.by_id[claim.node], rule.domain):
            in_place.setdefault(place, set()).add(claim.instance)
    if rule.most is not None:
        return {each for crowd in in_place.values() if len(crowd) > rule.most for each in crowd}
    members = {claim.instance for claim in claims}
    return members if members not in in_place.values() else set()
