"""The search over one provider tree and its pools: which provider serves which part of a shape.

Trying every combination is factorial: nine groups on eight equal devices have 40,320 ways to fail. So once a provider
has failed for a slot, equivalent providers are skipped; large amounts go first; a branch ends when what is left of the
providers cannot hold what is left of the shape; answers are produced lazily; and a budget of steps bounds the rest.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from roost.common.claims import Allocations
from roost.common.resources import Amounts
from roost.common.shape import RequestGroup, Shape
from roost.sched.fitting.holds import beside_holds
from roost.sched.fitting.slots import RoomBound, Slot
from roost.sched.fitting.usable import kept_by, usable_on
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import Provider
from roost.sched.request import Ask

STEPS = 10_000
"""How many providers one node's search may try."""


class Assignment(NamedTuple):
    allocations: Allocations
    mappings: dict[str, list[str]]
    """The providers that serve each group, by its suffix."""


class ProviderTree(NamedTuple):
    """All that a search reads, so that the search can run on a copy as well as on the cache."""

    root: Provider
    providers: Sequence[Provider]
    """The providers of the tree, and then the pools that the tree can use."""
    by_id: Mapping[str, Provider]
    """At least these providers and their ancestors."""
    free: Callable[[Provider, str], int]
    kept: Mapping[str, Amounts] = MappingProxyType({})
    """What the instance has already, by provider. Up to these amounts it adds nothing, so no unit limit applies."""

    @classmethod
    def of(cls, host: HostState, ask: Ask | None = None, pools: Sequence[Provider] | None = None) -> "ProviderTree":
        providers, by_id = [*host.tree, *(host.pools if pools is None else pools)], host.cache.providers
        free = beside_holds(host, ask, usable_on(host, ask.held)) if ask else usable_on(host)
        if ask and ask.held:
            return cls(host.provider, providers, by_id, free, kept_by(ask))
        return cls(host.provider, providers, by_id, free)

    def keeps(self, provider: Provider, name: str) -> int:
        return self.kept[provider.id].get(name, 0) if provider.id in self.kept else 0

    def allows(self, provider: Provider, name: str, amount: int) -> bool:
        return provider.inventories[name].allows(amount) or amount <= self.keeps(provider, name)


Arrange = Callable[[Slot], list[Provider]]
"""Puts a slot's choices in the order in which to try them, and may leave some out. It must not depend on the
amounts, nor on more of the group than its affinity."""


def assign_to_root(tree: ProviderTree, shape: Shape) -> Assignment | None:
    """A shape of one request group, served wholly by the root provider. It is much cheaper than `TreeSearch`."""
    root, [group] = tree.root, shape.groups
    if not _suits(tree, root, group, group.resources):
        return None
    if (group.traits or shape.root_traits) and not all(
        n.met_by(root.traits) for n in (group.traits, shape.root_traits)
    ):
        return None
    return Assignment({root.id: group.resources}, {group.suffix: [root.id]})


def _suits(tree: ProviderTree, provider: Provider, group: RequestGroup, amounts: Amounts) -> bool:
    for name, amount in amounts.items():
        inventory = provider.inventories.get(name)
        if not inventory or not (inventory.allows(amount) or amount <= tree.keeps(provider, name)):
            return False
        if tree.free(provider, name) < amount:
            return False
    shared = provider.root != tree.root.id
    if group.in_tree:
        named = tree.by_id.get(group.in_tree)
        if provider.root != (named.root if named else group.in_tree) or (shared and not group.suffix):
            return False
    if group.suffix:
        if provider.id in group.avoided:
            return False
        return group.traits.met_by(provider.traits) and group.aggregates.met_by(provider.aggregates)
    if need := group.aggregates:
        # A root's aggregates apply to its whole tree. They can also exclude its pools, but never qualify them.
        if not need.none_of.isdisjoint((*provider.aggregates, *tree.root.aggregates)):
            return False
        if not need.met_by(provider.aggregates) and (shared or not need.met_by(tree.root.aggregates)):
            return False
    return group.traits.none_of.isdisjoint(provider.traits) if group.traits.none_of else True


def _slots_of(tree: ProviderTree, shape: Shape) -> Iterator[Slot]:
    last: Slot | None = None
    for group in shape.groups:
        for amounts in [group.resources] if group.suffix else [{n: a} for n, a in group.resources.items()]:
            if last and last.amounts == amounts and _asks_the_same(last.group, group):
                yield Slot(group, amounts, last.choices)
            else:
                yield (last := Slot(group, amounts, [p for p in tree.providers if _suits(tree, p, group, amounts)]))


def _arranged(slots: Sequence[Slot], arrange: Arrange) -> Iterator[Slot]:
    known: dict[Hashable, list[Provider]] = {}
    for slot in slots:
        key = (*slot.amounts, slot.group.affinity, *map(id, slot.choices))
        if key not in known:
            known[key] = arrange(slot)
        yield Slot(slot.group, slot.amounts, known[key])


def _asks_the_same(one: RequestGroup, other: RequestGroup) -> bool:
    same = (one.traits, one.aggregates, one.in_tree) == (other.traits, other.aggregates, other.in_tree)
    return same and one.avoided == other.avoided and bool(one.suffix and other.suffix)


class TreeSearch:
    """Iterate for every valid assignment. Afterwards, `obstacle` says why none was found.

    With `root_counts`, the root's traits count towards the unnamed group's even if the root serves none of it.
    """

    def __init__(
        self,
        tree: ProviderTree,
        shape: Shape,
        arrange: Arrange | None = None,
        *,
        root_counts: bool = False,
        steps: int = STEPS,
    ) -> None:
        self._tree = tree
        self._free = tree.free
        self._by_id = tree.by_id
        self._shape = shape
        self._root = tree.root
        self._root_counts = root_counts
        self.steps = steps
        self.obstacle = "has no combination of providers that serves every request group"
        self.shortage: Amounts = {}
        """If the obstacle is that no single provider has enough, how much the best one lacks."""
        providers = tree.providers
        self._slots = list(_slots_of(tree, shape))
        self.size = len(self._slots) * len(providers)
        """The steps that a search needs at most if it never goes back."""
        self.ran_out = False
        if arrange:
            self._slots = list(_arranged(self._slots, arrange))
        self._slots.sort(key=lambda slot: (len(slot.choices), -sum(slot.amounts.values()) if slot.group.suffix else 0))
        if self._slots and not self._slots[0].choices:
            self.obstacle = self._why_none(self._slots[0], providers)
        self._chosen: list[Provider] = []
        self._taken: Allocations = {}
        self._rooms: dict[tuple[str, str], int] = {}
        self._named_groups_on: dict[str, int] = {}
        self._kinds: dict[str, int] = {}
        self._bound: RoomBound | None = None
        """Made at the first dead end, since most searches meet none."""
        self._hopeless = False

    def __iter__(self) -> Iterator[Assignment]:
        if not self._shape.root_traits.met_by(self._root.traits):
            return iter(())
        return self._extend()

    def _extend(self) -> Iterator[Assignment]:
        if len(self._chosen) == len(self._slots):
            if assignment := self._complete():
                yield assignment
            return
        depth = len(self._chosen)
        if self._bound:
            self.steps -= 2
            if not self._bound.may_hold_rest(depth, self._taken):
                return
        slot = self._slots[depth]
        dead_ends: set[Hashable] = set()
        for provider in slot.choices:
            if self._hopeless:
                return
            if self.steps <= 0:
                self.obstacle, self.ran_out = "has too many combinations of providers to search", True
                return
            self.steps -= 1
            if not self._has_room(provider, slot) or (dead_ends and self._state(provider) in dead_ends):
                continue
            before = self._taken.get(provider.id, {})
            self._taken[provider.id] = before | {n: before.get(n, 0) + a for n, a in slot.amounts.items()}
            self._chosen.append(provider)
            named = self._named_groups_on.get(provider.id, 0)
            self._named_groups_on[provider.id] = named + bool(slot.group.suffix)
            found = False
            for assignment in self._extend():
                found = True
                yield assignment
            self._chosen.pop()
            self._named_groups_on[provider.id] = named
            self._taken[provider.id] = before
            if not found and self._bound is None:
                self._bound = RoomBound(self._slots, self._room)
                self._hopeless = not self._bound.may_hold_all(isolate=self._shape.isolate)
            if not (found or self._hopeless or self._shape.same_subtree):
                dead_ends.add(self._state(provider))

    def _has_room(self, provider: Provider, slot: Slot) -> bool:
        if self._shape.isolate and slot.group.suffix and self._serves_named_group(provider):
            return False
        taken = self._taken.get(provider.id)
        if taken:
            for name, amount in slot.amounts.items():
                if taken.get(name, 0) + amount > self._room(provider, name):
                    return False
        return True

    def _room(self, provider: Provider, name: str) -> int:
        """The most that all slots together may take of a provider."""
        key = provider.id, name
        if key not in self._rooms:
            most = max(provider.inventories[name].max_unit, self._tree.keeps(provider, name))
            self._rooms[key] = min(self._free(provider, name), most)
        return self._rooms[key]

    def _serves_named_group(self, provider: Provider) -> bool:
        return bool(self._named_groups_on.get(provider.id))

    def _state(self, provider: Provider) -> Hashable:
        """A key that is equal for two providers if the rest of the search cannot tell them apart."""
        if not self._kinds:
            self._number_kinds()
        taken = frozenset(self._taken.get(provider.id, {}).items())
        return self._kinds[provider.id], taken, self._serves_named_group(provider)

    def _number_kinds(self) -> None:
        """Providers of one kind suit the same slots, and have the same room and traits."""
        slots_of: dict[str, list[int]] = {}
        for index, slot in enumerate(self._slots):
            for provider in slot.choices:
                slots_of.setdefault(provider.id, []).append(index)
        numbers: dict[Hashable, int] = {}
        for key, indexes in slots_of.items():
            provider = self._by_id[key]
            kind = (
                tuple(indexes),
                tuple((n, self._free(provider, n), i.max_unit) for n, i in provider.inventories.items()),
                frozenset(provider.traits),
                frozenset(self._tree.kept.get(key, {}).items()),
            )
            self._kinds[key] = numbers.setdefault(kind, len(numbers))

    def _complete(self) -> Assignment | None:
        serving: dict[str, dict[str, Provider]] = {}
        for slot, provider in zip(self._slots, self._chosen, strict=True):
            serving.setdefault(slot.group.suffix, {})[provider.id] = provider
        for group in self._shape.groups:
            if not group.suffix and group.traits:
                counted = [*serving.get("", {}).values(), *([self._root] if self._root_counts else [])]
                if not group.traits.met_by({trait for provider in counted for trait in provider.traits}):
                    self.obstacle = "has the required traits only on providers that do not serve the request"
                    return None
        for suffixes in self._shape.same_subtree:
            if not self._in_one_subtree([p for suffix in suffixes for p in serving[suffix].values()]):
                return None
        allocations = {key: amounts for key, amounts in self._taken.items() if amounts}
        # Parts that pass only because each adds nothing may together add something.
        for key in allocations.keys() & self._tree.kept.keys() if self._tree.kept else ():
            if not all(self._tree.allows(self._by_id[key], *each) for each in allocations[key].items()):
                return None
        return Assignment(allocations, {suffix: list(providers) for suffix, providers in serving.items()})

    def _in_one_subtree(self, providers: Sequence[Provider]) -> bool:
        common = {provider.id for provider in providers}
        for provider in providers:
            line = [provider]
            while line[-1].parent:
                line.append(self._by_id[line[-1].parent])
            common &= {ancestor.id for ancestor in line}
        return bool(common)

    def _why_none(self, slot: Slot, providers: Sequence[Provider]) -> str:
        for name, amount in slot.amounts.items():
            having = [provider for provider in providers if name in provider.inventories]
            if not having:
                return f"has no {name}"
            allowing = [provider for provider in having if self._tree.allows(provider, name, amount)]
            if not allowing:
                unit = having[0].inventories[name]
                return (
                    f"does not give out {amount} {name} at once (min_unit {unit.min_unit}, "
                    f"max_unit {unit.max_unit}, step_size {unit.step_size})"
                )
            best = max(allowing, key=lambda provider: self._free(provider, name))
            if (short := amount - self._free(best, name)) > 0:
                self.shortage = {name: short}
                where = "" if best is self._root else f" {'in pool' if best.is_pool else 'on'} {best.name}"
                return f"is short of {short} {name}{where}"
        wanted = ", ".join(f"{amount} {name}" for name, amount in slot.amounts.items()) or "the traits"
        return f"has no provider that suits the request for {wanted}"
