"""Dropping claims. The conductor frees nothing: it orders the agent, and waits until the ledger agrees.

A drop on a fenced node is parked: it stays recorded, costs nothing, and holds up no other operation. Meanwhile the
instance may get a new claim on the pool that holds the parked claim's disk. So that disk is kept, unless it is certain
that nothing uses it when the drop is unparked.
"""

from collections.abc import Collection

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.instances import InstanceState
from roost.common.orders import Ack, Order, Outcome, Verb
from roost.common.requests import Selection
from roost.conductor.state.instance import Drop, Instance, pool_of, share_disks
from roost.conductor.workflows.instructions import Find, Send, order_for

CAST_S = 1.0
"""How long to wait for the agent's cast before ordering the drop again."""


def with_drop(instance: Instance, where: Selection, *, parked: bool = False) -> Instance:
    """Record a drop of a claim that is no longer in `instance.in_use`. Disks that other claims use are kept."""
    drop = Drop(where, any(share_disks(where, other) for other in instance.in_use))
    return replace(instance, drops=(*instance.drops, _parked(instance, drop) if parked else drop))


def unpark(instance: Instance, nodes: Collection[str]) -> Instance:
    """Resume the parked drops on these nodes, which are no longer fenced."""

    def unparked(drop: Drop) -> Drop:
        if not drop.parked or drop.selection.node not in nodes:
            return drop
        used = instance.state.busy or any(share_disks(drop.selection, other) for other in instance.in_use)
        return replace(drop, parked=False, keep_disks=drop.keep_disks and used, serial=drop.serial + 1)

    drops = tuple(map(unparked, instance.drops))
    if instance.state is InstanceState.DELETING and drops != instance.drops:
        instance = replace(instance, failed=False, reason=None)
    return replace(instance, drops=drops)


def drop_order(instance: Instance, drop: Drop) -> Order:
    return replace(order_for(instance, Verb.DROP, drop.selection, keep_disks=drop.keep_disks), serial=drop.serial)


def drop_step(instance: Instance, drop: Drop, now: float) -> Send | Find:
    """Send the drop, or check the ledger for it. A resend stores nothing, so the retry pause keeps growing."""
    where = drop.selection

    def becomes(new: Drop | None) -> Instance:
        return replace(instance, drops=tuple(filter(None, (new if d is drop else d for d in instance.drops))))

    def answered(ack: Ack) -> Instance:
        if ack.outcome is Outcome.DONE:
            return becomes(replace(drop, acknowledged=True))
        if instance.failed:
            return instance
        return becomes(replace(drop, error=f"cannot drop the claim on {where.node_name} yet: {ack.reason}"))

    def looked_up(found: Selection | None) -> Instance:
        if found is None or found.node != where.node:
            # The first release stored a drop's error in `reason`. A running guest that has not failed needs none.
            healthy = instance.power is Power.RUNNING and not instance.failed
            return replace(becomes(None), reason=None if healthy else instance.reason)
        return instance if found.agent == instance.agent_of(where) else instance.with_agent(found.node, found.agent)

    if drop.acknowledged and abs(now - instance.changed_at) <= CAST_S:
        return Find(where.claim, looked_up)
    return Send(
        instance.agent_of(where),
        drop_order(instance, drop),
        answered,
        if_fenced=lambda: becomes(_parked(instance, drop)),
        if_removed=lambda: becomes(None),
        unless=looked_up if drop.acknowledged else None,
    )


def _parked(instance: Instance, drop: Drop) -> Drop:
    keep = drop.keep_disks or (bool(pool_of(drop.selection)) and instance.state is not InstanceState.DELETING)
    return replace(drop, parked=True, acknowledged=False, keep_disks=keep, serial=drop.serial + 1, error="")
