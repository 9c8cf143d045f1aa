"""Dropping claims. The conductor frees nothing: it orders the agent, and waits until the ledger agrees.

Only a delete is the owner's order. Any other drop is Roost's own judgement, and the database that it rests on may have
gone back in time. So the home's agent first confirms that it has the copy that stays (rule 22), the order fails if the
claim has had a later one (rule 21), and a disk whose data has not moved goes to the trash (rule 24).

A drop on a fenced node is parked: it stays recorded, costs nothing, and holds up no other operation. Meanwhile the
instance may get a new claim on the pool that holds the parked claim's disk. So that disk is kept, unless it is certain
that nothing uses it when the drop is unparked.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.instances import InstanceState
from roost.common.orders import Ack, Order, Outcome, Purpose, TrashLabel, Verb
from roost.common.requests import Selection
from roost.conductor.state.instance import Drop, DropCause, Instance, digest_of, pool_of, share_disks
from roost.conductor.workflows.copies import Copy
from roost.conductor.workflows.instructions import Become, Find, Inspect, Instruction, Send

CAST_S = 1.0
"""How long to wait for the agent's cast before ordering the drop again."""

_TRASH_REASONS = {
    DropCause.UNUSED: "a move was given up",
    DropCause.ABANDONED: "a build was given up",
    DropCause.FAILED: "a move was rolled back",
    DropCause.EVACUATED: "the instance was evacuated",
    DropCause.RECREATED: "the instance was recreated",
    DropCause.REVERTED: "a resize was reverted",
    DropCause.OUTDATED: "the instance has another copy",
}
"""Any other cause erases the disks."""
_UNCONFIRMED = (DropCause.DELETED, DropCause.UNUSED, DropCause.ABANDONED)


def with_drop(
    instance: Instance, where: Selection, cause: DropCause, *, parked: bool = False, unbuilt: bool = False
) -> Instance:
    """Record a drop of a claim that is no longer in `instance.in_use`. Disks that other claims use are kept."""
    drop = Drop(
        where,
        any(share_disks(where, other) for other in instance.in_use),
        cause=cause,
        after=instance.last_orders.get(where.claim, instance.serial),
        unbuilt=unbuilt,
        successor=instance.home.claim if instance.home and cause is DropCause.MOVED else "",
    )
    return replace(instance, drops=(*instance.drops, park(instance, drop) if parked else drop))


def with_unknown_dropped(instance: Instance, found: Sequence[Selection]) -> Instance:
    """Extend a delete to the claims in the ledger that the instance does not know. Their disks go to the trash."""
    unknown = (where for where in found if not instance.knows(where.claim, where.node))
    return replace(instance, drops=(*instance.drops, *map(Drop, unknown)))


def park(instance: Instance, drop: Drop) -> Drop:
    keep = drop.keep_disks or (bool(pool_of(drop.selection)) and instance.state is not InstanceState.DELETING)
    return replace(
        drop, parked=True, acknowledged=False, confirmed=False, keep_disks=keep, serial=drop.serial + 1, error=""
    )


def unpark(instance: Instance, nodes: Collection[str]) -> Instance:
    """Resume the parked drops that have waited for these nodes, which are no longer fenced."""
    home_can_confirm = instance.home and instance.home.node in nodes and instance.power is not Power.MISSING

    def unparked(drop: Drop) -> Drop:
        if not drop.parked or not (home_can_confirm if drop.awaits_home else drop.selection.node in nodes):
            return drop
        used = instance.state.busy or any(share_disks(drop.selection, other) for other in instance.in_use)
        keep = drop.keep_disks and used
        return replace(drop, parked=False, awaits_home=False, keep_disks=keep, serial=drop.serial + 1)

    drops = tuple(map(unparked, instance.drops))
    if instance.state is InstanceState.DELETING and drops != instance.drops:
        instance = replace(instance, failed=False, reason=None)
    return replace(instance, drops=drops)


def needs_confirming(instance: Instance, drop: Drop) -> bool:
    exempt = drop.cause in _UNCONFIRMED or instance.state is InstanceState.DELETING
    return not (exempt or drop.confirmed or drop.acknowledged)


def orders_on_return(instance: Instance, nodes: Collection[str]) -> tuple[Instance, list[Order]]:
    """The orders that these fenced nodes must take before any other. The instance must be stored first.

    A drop that is not yet confirmed is a stop, which also overtakes any order from before the fence.
    """
    drops, orders = [], []
    for drop in instance.drops:
        if drop.selection.node in nodes and needs_confirming(instance, drop):
            after = instance.serial if drop.after is None else drop.after
            purpose = Purpose(Verb.STOP, instance.request_id, superseded=True)
            stop = Order(Verb.STOP, drop.selection.claim, drop.selection.node, after + 1, instance.request_id)
            orders.append(replace(stop, deadline=drop.selection.deadline, after=after, purpose=purpose))
            drop = replace(drop, after=after + 1)
        elif drop.selection.node in nodes:
            orders.append(_drop_order(instance, drop))
        drops.append(drop)
    return replace(instance, drops=tuple(drops)), [replace(order, fetched=True) for order in orders]


def drop_step(instance: Instance, drop: Drop, now: float) -> Instruction:
    """Send the drop, or check the ledger for it. A resend stores nothing, so the retry pause keeps growing."""
    if needs_confirming(instance, drop):
        return _confirm(instance, drop)
    where = drop.selection

    def answered(ack: Ack) -> Instance:
        if ack.outcome is Outcome.DONE:
            return _with(instance, drop, replace(drop, acknowledged=True))
        if instance.failed:
            return instance
        error = f"cannot drop the claim on {where.node_name} yet: {ack.reason}"
        return _with(instance, drop, replace(drop, error=error))

    def looked_up(found: Sequence[Selection]) -> Instance:
        for same in (each for each in found if (each.claim, each.node) == (where.claim, where.node)):
            return instance if same.agent == instance.agent_of(where) else instance.with_agent(same.node, same.agent)
        # The first release stored a drop's error in `reason`. A running guest that has not failed needs none.
        healthy = instance.power is Power.RUNNING and not instance.failed
        done = replace(_with(instance, drop, None), reason=None if healthy else instance.reason)
        return with_unknown_dropped(done, found) if instance.state is InstanceState.DELETING else done

    if drop.acknowledged and abs(now - instance.changed_at) <= CAST_S:
        return Find(looked_up)
    return Send(
        instance.agent_of(where),
        _drop_order(instance, drop),
        answered,
        if_fenced=lambda: _with(instance, drop, park(instance, drop)),
        if_removed=lambda: _with(instance, drop, None),
        unless=looked_up if drop.acknowledged else None,
    )


def _confirm(instance: Instance, drop: Drop) -> Inspect | Become:
    """If the home cannot show its guest, the instance follows its guest, which may be the one in this claim."""
    home = instance.home
    if home is None:
        return Become(instance.with_survey())

    def inspected(copy: Copy | None) -> Instance:
        known = instance.last_orders.get(home.claim, instance.serial)
        # An order with the instance's present serial may be its own, and still on its way.
        if copy is None or not copy.is_whole or (copy.last_order > known and copy.last_order != instance.serial):
            return instance.with_survey()
        if instance.is_contradicted(home.claim, home.node, copy.held.claim.digest):
            return instance.with_survey()
        superseded = drop.cause is DropCause.MOVED and drop.successor != home.claim
        return _with(
            instance, drop, replace(drop, confirmed=True, cause=DropCause.OUTDATED if superseded else drop.cause)
        )

    return Inspect(instance.agent_of(home), home, inspected, instance.with_survey)


def _drop_order(instance: Instance, drop: Drop) -> Order:
    where, reason = drop.selection, _TRASH_REASONS.get(drop.cause)
    deleting = instance.state is InstanceState.DELETING
    return Order(
        Verb.DROP,
        where.claim,
        where.node,
        drop.serial,
        instance.request_id,
        where.epoch,
        where.deadline,
        keep_disks=drop.keep_disks,
        after=None if deleting else drop.after,
        unused=drop.cause is DropCause.UNUSED,
        unbuilt=drop.unbuilt and not deleting,
        trash=TrashLabel(instance.name, reason) if reason else None,
        digest=None if deleting else digest_of(where),
    )


def _with(instance: Instance, old: Drop, new: Drop | None) -> Instance:
    return replace(instance, drops=tuple(filter(None, (new if each is old else each for each in instance.drops))))
