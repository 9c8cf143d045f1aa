"""Required and forbidden traits. A node that passes may still fail in fitting, which is exact."""

from collections.abc import Iterable
from functools import partial

from roost.sched.filters.base import Filter, Rule
from roost.sched.filters.pool_masks import with_trait
from roost.sched.ledger.hosts import Hosts, HostState, Mask
from roost.sched.request import Ask


class Traits(Filter):
    always_at = 30

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        on_root = ask.shape.root_traits
        forbidden = set(on_root.none_of)
        for choices in on_root.any_of:
            yield _required(choices, hosts.where(("root has", choices), partial(_root_has, choices)))
        for group in ask.shape.groups:
            for choices in group.traits.any_of:
                yield required_nearby(hosts, choices)
            if not group.suffix:
                forbidden |= group.traits.none_of
        for trait in sorted(forbidden):
            yield _forbidden(hosts, trait)


def required_nearby(hosts: Hosts, choices: frozenset[str]) -> Rule:
    """Require one of the traits, anywhere in the node's provider tree or on one of its pools."""
    return _required(choices, with_trait(hosts, choices))


def _root_has(choices: frozenset[str], host: HostState) -> bool:
    return bool(choices & host.provider.traits.keys())


def _required(choices: frozenset[str], passes: Mask) -> Rule:
    names = " or ".join(sorted(choices))
    return Rule(f"trait {names}", passes, lambda host: f"lacks the trait {names}")


def _forbidden(hosts: Hosts, trait: str) -> Rule:
    lacks = hosts.where(("root lacks", trait), lambda host: trait not in host.provider.traits)
    return Rule(f"no trait {trait}", lacks, lambda host: f"has the forbidden trait {trait}")
