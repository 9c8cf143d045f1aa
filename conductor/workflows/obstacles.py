"""Whether an operation can begin, by the instance's state and its node's, and how a move begins."""

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.guests import Setting
from roost.common.instances import ENDED, IMMOVABLE, OPERATIONS, InstanceState, Operation, Placing
from roost.common.resources import Feature, NodeFacts, usual_kind
from roost.common.views import NodeDetail, NodeState
from roost.conductor.state.instance import Instance, MoveState

_RECREATING = (Operation.MIGRATE, Operation.EVACUATE)


def migration_of(instance: Instance, source: NodeFacts, *, cold: bool = False) -> Operation:
    """Live, where the guest runs and the driver can."""
    live = not cold and Feature.LIVE_MIGRATE in source.features and instance.power is Power.RUNNING
    return Operation.LIVE_MIGRATE if live else Operation.MIGRATE


def obstacle(instance: Instance, operation: Operation) -> str | None:
    """Why the instance's state does not allow the operation, or None if it does."""
    if instance.state.busy:
        return f"it is {instance.state} ({instance.operation}, {instance.request_id})"
    if instance.state is InstanceState.VERIFY:
        return "its resize must first be confirmed or reverted"
    if instance.state in ENDED:
        return f"it has ended, and can only be deleted: {instance.reason}"
    if instance.home is None or (instance.state is InstanceState.ERROR and operation is not Operation.EVACUATE):
        return f"it is in error: {instance.reason}"
    if operation is Operation.LIVE_MIGRATE and instance.power is not Power.RUNNING:
        return "it is stopped, so it can only move cold"
    if operation is Operation.REBOOT and instance.power is not Power.RUNNING:
        return "it is stopped, so start it instead"
    return None


def driver_obstacle(instance: Instance, facts: NodeFacts, operation: Operation, node: str = "its node") -> str | None:
    if OPERATIONS[operation].feature in facts.features or is_recreated(instance, facts, operation):
        return None
    could = operation in _RECREATING and Setting.RECREATE in facts.settings
    advice = ", and the instance was not created with --recreate" if could else ""
    return f"the {facts.driver} driver of {node} cannot {operation}{advice}"


def node_obstacle(instance: Instance, node: NodeDetail, operation: Operation) -> str | None:
    if why := driver_obstacle(instance, node.facts, operation, node.name):
        return why
    if node.state in (NodeState.DOWN, NodeState.FENCED) and operation is not Operation.EVACUATE:
        return f"{node.name} {node.reason}"
    return None


def move_state_of(
    instance: Instance, source: NodeFacts, operation: Operation, placing: Placing, force: tuple[str, ...] = ()
) -> MoveState:
    """A move ignores the nodes that were forced or avoided at creation. The zone, group and kind still apply."""
    kind = placing.kind or usual_kind(source)
    running, recreate = instance.power is not Power.STOPPED, is_recreated(instance, source, operation)
    return MoveState(replace(placing, force=force, avoid=()), kind, running, recreate=recreate)


def is_recreated(instance: Instance, facts: NodeFacts, operation: Operation) -> bool:
    """A guest that its driver can move is moved, even if it may be recreated."""
    allowed = operation in _RECREATING and Setting.RECREATE in instance.settings
    return allowed and OPERATIONS[operation].feature not in facts.features


def plan_obstacle(instance: Instance, facts: NodeFacts) -> str | None:
    """Why a plan must leave an instance where it is. A guest that would be recreated loses its files, so it stays."""
    operation = migration_of(instance, facts)
    if instance.immovable:
        return IMMOVABLE
    if OPERATIONS[operation].feature not in facts.features:
        return f"the {facts.driver} driver cannot move it"
    return f"it is {instance.state}" if obstacle(instance, operation) else None
