"""The agent's own check of a claim. It verifies the scheduler's decision, and never makes another."""

from collections.abc import Callable, Collection, Iterable

from roost.common.claims import Allocations, Claim, add_usage, charge
from roost.common.resources import NodeSpec

Capacities = dict[tuple[str, str], int]
"""By provider id and resource class."""
Check = Callable[[NodeSpec, Collection[Claim], Claim], str | None]
"""Given a node, what it holds and a new claim: why not, or None."""


def capacities(spec: NodeSpec) -> Capacities:
    offers = [(spec.id, spec.inventories), *((device.id, device.inventories) for device in spec.devices)]
    return {(key, name): each.capacity for key, inventories in offers for name, each in inventories.items()}


def objection(
    spec: NodeSpec, withdrawn: Iterable[tuple[str, str]], held: Collection[Claim], claim: Claim
) -> str | None:
    """Why the node cannot take the claim beside those that it holds, or None if it can.

    `withdrawn` is what the node has offered and no longer does. Other amounts that it does not describe,
    such as those of pools, are the ledger's alone to count.
    """
    limits = dict.fromkeys(withdrawn, 0) | capacities(spec)
    return _over_capacity(limits, held, claim) or _cpus_taken(spec, held, claim)


def _over_capacity(limits: Capacities, held: Collection[Claim], claim: Claim) -> str | None:
    by_instance: dict[str, list[Claim]] = {}
    for each in held:
        by_instance.setdefault(each.instance, []).append(each)
    own = by_instance.pop(claim.instance, [])
    others: Allocations = {}
    for claims in by_instance.values():
        add_usage(others, charge(claims), +1)
    before = charge(own)
    for provider, amounts in charge([*own, claim]).items():
        for name, amount in amounts.items():
            limit = limits.get((provider, name))
            if limit is None or amount <= before.get(provider, {}).get(name, 0):
                continue
            if (short := others.get(provider, {}).get(name, 0) + amount - limit) > 0:
                return f"the node is short of {short} {name}"
    return None


def _cpus_taken(spec: NodeSpec, held: Collection[Claim], claim: Claim) -> str | None:
    if not (wanted := claim.exclusive_cpus):
        return None
    if strange := wanted - {cpu for cell in spec.facts.cells for cpu in cell.dedicated_cpus}:
        return f"CPU {min(strange)} is not a dedicated CPU of the node"
    for other in held:
        if other.instance != claim.instance and (taken := wanted & other.exclusive_cpus):
            return f"CPU {min(taken)} belongs to another instance"
    return None
