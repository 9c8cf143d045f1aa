"""The whole ledger in memory, with its indexes. One thread owns it, and it does no I/O.

Every change goes through `put`, `remove` or `set_claim`, which record the previous value. So any run of changes can be
rolled back, and the changes that remain are exactly what has to be written to the database.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from roost.common.claims import PLAIN_TERMS, Allocations, Claim, ClaimState, add_usage, charge
from roost.common.names import DISK_GB
from roost.common.requests import Group
from roost.common.resources import Writer
from roost.common.sharing.quotas import EVERY_PROJECT
from roost.sched.ledger.hosts import Follows, Hosts
from roost.sched.ledger.interning import intern_parts
from roost.sched.ledger.projects import ProjectUse
from roost.sched.ledger.records import (
    TABLE_NAMES,
    Aggregate,
    ClaimRecord,
    CustomClass,
    CustomTrait,
    Eviction,
    FlavorCatalog,
    FleetRecord,
    Heartbeat,
    Hold,
    Node,
    PlanHold,
    Provider,
    Quota,
    Record,
    Removal,
    Share,
    Tombstone,
    WaitingRequest,
)
from roost.sched.ledger.waiting_line import WaitingLine

V = TypeVar("V")

_NO_FLAVORS = FlavorCatalog(())


class Change(NamedTuple):
    kind: type[Record]
    id: str
    old: Record | None
    new: Record | None


class Index(dict[str, dict[str, V]]):
    """Records by some key, then by id, in insertion order. A key with no records is absent."""

    def members(self, key: str) -> Collection[V]:
        found = self.get(key)
        return found.values() if found else ()

    def add(self, key: str, member: str, value: V) -> None:
        if key in self:
            self[key][member] = value
        else:
            self[key] = {member: value}

    def discard(self, key: str, member: str) -> None:
        del self[key][member]
        if not self[key]:
            del self[key]


class Cache:
    """Read the attributes freely; change them only through the methods."""

    def __init__(self) -> None:
        self.records: dict[type[Record], dict[str, Any]] = {kind: {} for kind in TABLE_NAMES}
        self.providers: dict[str, Provider] = self.records[Provider]
        self.nodes: dict[str, Node] = self.records[Node]
        self.heartbeats: dict[str, Heartbeat] = self.records[Heartbeat]
        self.claims: dict[str, ClaimRecord] = self.records[ClaimRecord]
        self.removals: dict[str, Removal] = self.records[Removal]
        self.aggregates: dict[str, Aggregate] = self.records[Aggregate]
        self.groups: dict[str, Group] = self.records[Group]
        self.custom_classes: dict[str, CustomClass] = self.records[CustomClass]
        self.custom_traits: dict[str, CustomTrait] = self.records[CustomTrait]
        self.quotas: dict[str, Quota] = self.records[Quota]
        self.shares: dict[str, Share] = self.records[Share]
        self.waiting: dict[str, WaitingRequest] = self.records[WaitingRequest]
        self.holds: dict[str, Hold] = self.records[Hold]
        self.evictions: dict[str, Eviction] = self.records[Eviction]
        self.plan_holds: dict[str, PlanHold] = self.records[PlanHold]

        self.used: Allocations = {}
        self.provider_ids: dict[str, str] = {}
        """Provider ids by provider name."""
        self.pools: dict[str, Provider] = {}
        self.trees: Index[Provider] = Index()
        """Providers by the id of their root provider."""
        self.in_aggregate: Index[Provider] = Index()
        self.on_node: Index[ClaimRecord] = Index()
        self.in_group: Index[Claim] = Index()
        self.on_port: Index[str] = Index()
        """By published port, then by claim: the claim's node."""
        self.tombstones: Index[Tombstone] = Index()
        """By node, then by claim."""
        self.of_instance: dict[str, tuple[Claim, ...]] = {}
        """Claims by instance. Agents' claims only: allocations written through the API never overlap."""
        self.timed: Index[Claim] = Index()
        """The claims that have a time limit, by node."""
        self.preemptible: Index[Claim] = Index()
        """By node."""
        self.projects = ProjectUse()
        self.line = WaitingLine()
        self.memos_of_holds: dict[Hashable, Any] = {}
        """Emptied when any hold changes."""

        self.hosts = Hosts(self)
        self.changes: list[Change] = []
        """What has changed since the last commit, oldest first."""

    @property
    def flavor_catalog(self) -> FlavorCatalog:
        """The same object for as long as the flavors stay the same."""
        return next(iter(self.records[FlavorCatalog].values()), _NO_FLAVORS)

    def put(self, record: FleetRecord) -> None:
        self._change(type(record), record.id, record)

    def remove(self, record: FleetRecord) -> None:
        self._change(type(record), record.id, None)

    def set_claim(self, key: str, record: ClaimRecord | None) -> None:
        """Only `claims.lifecycle` may call this. None removes the claim."""
        if record and record.state is ClaimState.RESERVED and key not in self.claims:
            self.changes.append(Change(ClaimRecord, key, None, record))
            self.claims[key] = record
            self._index_claim(key, None, record, fitted=True)
        else:
            self._change(ClaimRecord, key, record)

    def roll_back(self, to: int = 0) -> None:
        """Undo every change after the first `to`."""
        while len(self.changes) > to:
            change = self.changes.pop()
            self.apply(change.kind, change.id, change.old)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Roll back, on exit, all changes made inside the block."""
        mark = len(self.changes)
        try:
            yield
        finally:
            self.roll_back(mark)

    @contextmanager
    def released_for(self, instance: str, *, disk: bool = True) -> Iterator[None]:
        """Inside the block, the instance may claim its current resources again, even on a provider past capacity."""
        claims = self.of_instance[instance]
        with self.trial():
            for claim in claims:
                self._change(ClaimRecord, claim.id, None)
            excess: Allocations = {}
            for key, amounts in charge(claims).items():
                inventories = self.providers[key].inventories if key in self.providers else {}
                for name in amounts.keys() & inventories.keys():
                    over = self.used.get(key, {}).get(name, 0) + amounts[name] - inventories[name].capacity
                    excess.setdefault(key, {})[name] = max(over, 0) if disk or name != DISK_GB else -amounts[name]
            self._charge(excess, -1)
            try:
                yield
            finally:
                self._charge(excess, +1)

    def free(self, provider: Provider, name: str) -> int:
        """The provider's free amount of a resource class; negative if it is past capacity."""
        inventory = provider.inventories.get(name)
        used = self.used.get(provider.id)
        return (inventory.capacity if inventory else 0) - (used.get(name, 0) if used else 0)

    def aggregate_named(self, name: str) -> Aggregate | None:
        return next((aggregate for aggregate in self.aggregates.values() if aggregate.name == name), None)

    def apply(self, kind: type[Record], key: str, new: Any) -> None:
        """Store a record (None removes it) without adding to `changes`. Records may come in any order."""
        table = self.records[kind]
        old = table.get(key)
        if new is not None:
            table[key] = new
        elif old is not None:
            del table[key]
        if kind is ClaimRecord:
            self._index_claim(key, old, new)
        elif kind is Heartbeat:
            self.hosts.touch(key, Follows.HEARTBEAT)
        elif kind is Provider:
            self._index_provider(key, old, new)
        elif kind is Node:
            self.hosts.touch(key, Follows.FACTS)
        elif kind is Aggregate:
            self.hosts.touch(key, Follows.FACTS)  # even for an empty aggregate, since memos read those too
            for member in self.in_aggregate.members(key):
                self.hosts.touch(member.root, Follows.FACTS)
        elif kind is Tombstone:
            if old:
                self.tombstones.discard(old.node, old.claim)
            if new:
                self.tombstones.add(new.node, new.claim, new)
        elif kind is WaitingRequest:
            self.line.change(old, new)
            self.projects.changed.update(each.request.project for each in (old, new) if each)
        elif kind is Hold:
            self.memos_of_holds.clear()
            if old and not (new and old.nodes.keys() <= new.nodes.keys()):
                self.line.cannot_hold[:] = False
        elif kind is Quota or kind is Share:
            self.projects.changed.update(self.line.instances_of if key == EVERY_PROJECT else [key])

    def load_claims(self, records: Iterable[ClaimRecord]) -> None:
        """A faster `apply` for many claims. The cache must have no providers yet, since no row is marked."""
        claims, of_instance, by_api = self.claims, self.of_instance, Writer.API
        for record in records:
            claim = record.claim
            is_indexed = claim.group or claim.ports or claim.terms is not PLAIN_TERMS
            if is_indexed or record.writer is by_api or claim.instance in of_instance:
                self.apply(ClaimRecord, claim.id, record)
            else:
                intern_parts(claim)
                claims[claim.id] = record
                self.on_node.add(claim.node, claim.id, record)
                of_instance[claim.instance] = (claim,)
                add_usage(self.used, claim.allocations, +1)
                self.projects.count(claim, +1)

    def _change(self, kind: type[Record], key: str, new: Record | None) -> None:
        old = self.records[kind].get(key)
        if old != new:
            self.changes.append(Change(kind, key, old, new))
            self.apply(kind, key, new)

    def _index_claim(self, key: str, old: ClaimRecord | None, new: ClaimRecord | None, *, fitted: bool = False) -> None:
        """`fitted` is for a reservation that was decided on this very cache."""
        if old and new and old.claim is new.claim and old.writer is new.writer:
            self.on_node.add(new.claim.node, key, new)
            self.hosts.touch(new.claim.node, Follows.CLAIMS)
            return
        if old:
            self.on_node.discard(old.claim.node, key)
            self._count(old, -1)
            self.hosts.withholding.claim_changed(old.claim.node, harmless=True)
        if new:
            intern_parts(new.claim)
            self.on_node.add(new.claim.node, key, new)
            self._count(new, +1)
            self.hosts.withholding.claim_changed(new.claim.node, harmless=fitted)

    def _count(self, record: ClaimRecord, sign: int) -> None:
        claim = record.claim
        if claim.node not in claim.allocations:
            self.hosts.touch(claim.node, Follows.CLAIMS)
        if claim.group and sign > 0:
            self.in_group.add(claim.group, claim.id, claim)
        elif claim.group:
            self.in_group.discard(claim.group, claim.id)
        if claim.group in self.hosts.tallies:
            self.hosts.tallies[claim.group](claim, sign)
        for port in {port.on_host for port in claim.ports} if claim.ports else ():
            if sign > 0:
                self.on_port.add(port, claim.id, claim.node)
            else:
                self.on_port.discard(port, claim.id)
        if record.writer is Writer.API:
            self._charge(claim.allocations, sign)
            return
        if claim.terms is not PLAIN_TERMS:
            self._index_terms(claim, sign)
        before = self.of_instance.pop(claim.instance, ())
        if len(before) == (0 if sign > 0 else 1):  # it is the instance's only claim
            if sign > 0:
                self.of_instance[claim.instance] = (claim,)
            self._charge(claim.allocations, sign)
            self.projects.count(claim, sign)
            return
        after = (*before, claim) if sign > 0 else tuple(c for c in before if c.id != claim.id)
        self.of_instance[claim.instance] = after
        for claims, change in ((before, -1), (after, +1)):
            self._charge(charge(claims), change)
            self.projects.count_together(claims, change)

    def _index_terms(self, claim: Claim, sign: int) -> None:
        for index, belongs in ((self.timed, claim.terms.time_limit), (self.preemptible, claim.terms.preemptible)):
            if belongs and sign > 0:
                index.add(claim.node, claim.id, claim)
            elif belongs:
                index.discard(claim.node, claim.id)

    def _charge(self, allocations: Allocations, sign: int) -> None:
        add_usage(self.used, allocations, sign)
        for key in allocations:
            if provider := self.providers.get(key):
                self.hosts.touch(provider.root, Follows.CLAIMS)

    def _index_provider(self, key: str, old: Provider | None, new: Provider | None) -> None:
        if old:
            if self.provider_ids.get(old.name) == key:
                del self.provider_ids[old.name]
            self.pools.pop(key, None)
            if not new or new.root != old.root:
                self.trees.discard(old.root, key)
            for aggregate in old.aggregates:
                self.in_aggregate.discard(aggregate, key)
        if new:
            self.provider_ids[new.name] = key
            if new.is_pool:
                self.pools[key] = new
            self.trees.add(new.root, key, new)
            for aggregate in new.aggregates:
                self.in_aggregate.add(aggregate, key, new)
        if old and new and replace(old, generation=new.generation, updated_at=new.updated_at) == new:
            return
        self.hosts.set_root(key, new is not None and new.parent is None)
        for provider in filter(None, (old, new)):
            self.hosts.touch(provider.root, Follows.FACTS)
