"""Builds the scheduler request for a move's destination claim."""

from msgspec.structs import replace

from roost.common.claims import PLAIN_TERMS, disk_provider
from roost.common.instances import OPERATIONS, Operation
from roost.common.requests import Move, Request
from roost.common.resources import Feature
from roost.conductor.state.instance import Instance, MoveState, pool_of
from roost.conductor.workflows.attempts import request_of_attempt


def request_of(instance: Instance) -> Request:
    """A disk on a pool stays there. Nodes with a pending drop are avoided: the drop would delete the new disk too."""
    move, home = instance.move, instance.home
    assert move and home
    evacuating = instance.operation is Operation.EVACUATE
    request = replace(request_of_attempt(instance, replace(move.placing, kind=move.kind)), cautious=evacuating)
    # A resize in place does not preempt, since another node may have room for it.
    request = replace(request, queue=False, preempts=request.preempts and not (move.in_place or move.planned))
    if request.terms is not PLAIN_TERMS:
        since = max(instance.started_at or 0, home.decision.terms.since if home.decision else 0)
        request = replace(request, terms=replace(request.terms, since=since))
    features = set() if move.recreate else {OPERATIONS[instance.operation].feature}
    disk = disk_provider(home.allocations, home.node)
    if move.in_place:
        in_place = Move(stay=True, pool=disk, may_leave=move.may_leave)
        return replace(request, features=tuple(features), force=(home.node,), move=in_place)
    if instance.operation is Operation.RESIZE:
        features.add(Feature.MIGRATE)
    avoid = {home.node, *(each.node for each in instance.failures), *(drop.selection.node for drop in instance.drops)}
    return replace(
        request,
        features=tuple(sorted(features)),
        avoid=tuple(sorted(avoid - {""})),
        move=Move(
            pool=disk if pool_of(home) else None,
            copy_of=home.claim if copies_disk(instance.operation, move) and not pool_of(home) else None,
            fenced=home.node if evacuating else None,
            companions=move.companions,
            sources=move.sources,
            same_shape=instance.operation is not Operation.RESIZE,
        ),
    )


def copies_disk(operation: Operation, move: MoveState) -> bool:
    """Whether a disk that is on the source node is copied to the destination, and not made afresh there."""
    return operation is not Operation.EVACUATE and not move.recreate
