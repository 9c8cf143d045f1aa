"""Dropping claims. The conductor frees nothing: it orders the agent, and waits until the ledger agrees."""

from msgspec.structs import replace

from roost.common.orders import Ack, Order, Outcome, Verb
from roost.common.requests import Selection
from roost.conductor.model import Drop, Instance
from roost.conductor.workflows.steps import Find, Send

CAST_S = 1.0
"""How long to wait for the agent's cast before ordering the drop again."""


def with_drop(instance: Instance, selection: Selection, *, keep_disks: bool = False) -> Instance:
    return replace(instance, drops=(*instance.drops, Drop(selection, keep_disks)))


def drop_order(instance: Instance, drop: Drop) -> Order:
    where = drop.selection
    return Order(
        Verb.DROP,
        where.claim,
        where.node,
        instance.serial,
        instance.request_id,
        deadline=where.deadline,
        keep_disks=drop.keep_disks,
    )


def drop_step(instance: Instance, drop: Drop, now: float) -> Send | Find:
    overdue = now - instance.changed_at > CAST_S

    def becomes(new: Drop | None) -> Instance:
        return replace(instance, drops=tuple(filter(None, (new if d is drop else d for d in instance.drops))))

    def answered(ack: Ack) -> Instance:
        if ack.outcome is Outcome.DONE:
            return becomes(replace(drop, acknowledged=True))
        return replace(instance, reason=f"cannot drop the claim on {drop.selection.node_name} yet: {ack.reason}")

    def looked_up(found: Selection | None) -> Instance:
        if found is None or found.node != drop.selection.node:
            return becomes(None)
        # The agent's cast is late or lost, or another agent serves the node now. A new order gets a new cast.
        if found.agent != instance.agent_of(drop.selection):
            return becomes(replace(drop, acknowledged=False)).served_by(found.node, found.agent)
        return becomes(replace(drop, acknowledged=False)) if overdue else instance

    if drop.acknowledged:
        return Find(drop.selection.claim, looked_up)
    return Send(
        instance.agent_of(drop.selection),
        drop_order(instance, drop),
        answered,
        if_removed=lambda: becomes(None),
    )
