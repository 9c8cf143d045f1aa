"""Stopping, starting, rebooting, resizing and migrating. An invalid request is refused before any reservation."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from roost.common.clients import SchedulerClient
from roost.common.context import Context, Role
from roost.common.errors import Conflict, InvalidInput, quoted
from roost.common.guests import Firmware
from roost.common.instances import OPERATIONS, InstanceState, InstanceView, Operation, Placing, Sizing
from roost.common.names import DISK_GB, MEMORY_MB, PCPU, VCPU
from roost.common.resources import Feature, usual_kind
from roost.common.shape import parse_shape
from roost.common.shape.firmware import firmware_of
from roost.common.views import NodeDetail
from roost.conductor.actions.instances import Instances
from roost.conductor.state.instance import Instance
from roost.conductor.workflows import move, transitions
from roost.conductor.workflows.obstacles import move_state_of, node_obstacle, obstacle

_CONFIRMED = (Operation.CONFIRM, Operation.MIGRATE, Operation.LIVE_MIGRATE, Operation.EVACUATE)


class Operations:
    """Each method returns once the operation is stored. A repeat with the same request id starts nothing new."""

    def __init__(self, instances: Instances, scheduler: SchedulerClient) -> None:
        self._instances = instances
        self._scheduler = scheduler

    def stop_instance(self, context: Context, instance: str) -> InstanceView:
        return self._power(context, instance, Operation.STOP)

    def start_instance(self, context: Context, instance: str) -> InstanceView:
        return self._power(context, instance, Operation.START)

    def reboot_instance(self, context: Context, instance: str) -> InstanceView:
        return self._power(context, instance, Operation.REBOOT)

    def resize_instance(self, context: Context, instance: str, request: Sizing) -> InstanceView:
        def begin(found: Instance) -> Instance:
            node = self._ready(context, found, Operation.RESIZE)
            move_state = replace(
                move_state_of(found, node.facts, Operation.RESIZE, self._resized(context, found, request, node)),
                in_place=True,
                may_leave=Feature.MIGRATE in node.facts.features,
            )
            return move.begin(found, Operation.RESIZE, move_state, context.request_id or "", self._instances.new_id())

        return self._change(context, instance, Operation.RESIZE, begin)

    def migrate_instance(
        self, context: Context, instance: str, live: bool = False, node: str | None = None
    ) -> InstanceView:
        operation = Operation.LIVE_MIGRATE if live else Operation.MIGRATE
        target = self._scheduler.get_node(context, node) if node else None

        def begin(found: Instance) -> Instance:
            source = self._ready(context, found, operation)
            if target and target.id == source.id:
                raise Conflict(f"{quoted(found.name)} is on {source.name} already")
            move_state = move_state_of(found, source.facts, operation, found.placing, (target.id,) if target else ())
            return move.begin(found, operation, move_state, context.request_id or "", self._instances.new_id())

        return self._change(context, instance, operation, begin)

    def confirm_move(self, context: Context, instance: str) -> InstanceView:
        """Confirming a move that is already confirmed, or needs no confirmation, succeeds and does nothing."""

        def begin(found: Instance) -> Instance:
            settled = not (found.state.busy or found.failed or found.state is InstanceState.VERIFY)
            if found.operation in _CONFIRMED and settled:
                return found
            return move.confirm(_verifying(found, Operation.CONFIRM), context.request_id or "")

        return self._change(context, instance, Operation.CONFIRM, begin)

    def revert_move(self, context: Context, instance: str) -> InstanceView:
        def begin(found: Instance) -> Instance:
            return move.revert(_verifying(found, Operation.REVERT), context.request_id or "")

        return self._change(context, instance, Operation.REVERT, begin)

    def _power(self, context: Context, instance: str, operation: Operation) -> InstanceView:
        def begin(found: Instance) -> Instance:
            self._ready(context, found, operation)
            return transitions.begin_operation(found, operation, OPERATIONS[operation].state, context.request_id or "")

        return self._change(context, instance, operation, begin)

    def _change(
        self, context: Context, instance: str, operation: Operation, begin: Callable[[Instance], Instance]
    ) -> InstanceView:
        def unless_repeated(found: Instance) -> Instance:
            return found if (found.request_id, found.operation) == (context.request_id, operation) else begin(found)

        return self._instances.change(context, instance, unless_repeated)

    def _ready(self, context: Context, instance: Instance, operation: Operation) -> NodeDetail:
        """Return the instance's node, or raise `Conflict` if the operation cannot begin."""
        if not (why := obstacle(instance, operation)):
            assert instance.home
            node = self._scheduler.get_node(replace(context, role=Role.ADMIN), instance.home.node)
            if not (why := node_obstacle(instance, node, operation)):
                return node
        raise Conflict(f"cannot {operation} {quoted(instance.name)}: {why}")

    def _resized(self, context: Context, instance: Instance, asked: Sizing, node: NodeDetail) -> Placing:
        """A flavor replaces the whole shape. Without one, amounts and extra specs that are not given are kept."""
        old = instance.placing
        kept = Sizing() if asked.flavor else old
        wanted = Placing(
            flavor=asked.flavor,
            resources=kept.resources | asked.resources,
            extra_specs=kept.extra_specs | asked.extra_specs,
            image_properties=old.image_properties,
        )
        new, _ = self._instances.resolve(context, wanted)
        if new.kind not in (None, kind := old.kind or usual_kind(node.facts)):
            raise InvalidInput(f"a resize cannot change the kind from {kind} to that of the flavor, {new.kind}")
        had_secure_boot = Firmware.SECURE_BOOT in (instance.firmware, firmware_of(old.extra_specs, {}))
        if firmware_of(new.extra_specs, {}) is Firmware.SECURE_BOOT and not had_secure_boot:
            raise InvalidInput(f"a resize cannot turn on secure boot: {quoted(instance.name)} was created without it")
        if (new.resources, new.extra_specs) == (old.resources, old.extra_specs):
            raise Conflict(f"{quoted(instance.name)} has that shape already")
        had, gets = _totals(old), _totals(new)
        for what, classes in (("CPUs", (VCPU, PCPU)), ("memory", (MEMORY_MB,))):
            if any(map(had.get, classes)) and not any(map(gets.get, classes)):
                raise InvalidInput(f"a resize cannot leave {quoted(instance.name)} with no {what}")
        before, after = had.get(DISK_GB, 0), gets.get(DISK_GB, 0)
        if after < before:
            raise InvalidInput(f"a disk cannot shrink: {quoted(instance.name)} has {before} GB, and {after} are asked")
        shape = replace(old, flavor=new.flavor, resources=new.resources, extra_specs=new.extra_specs)
        return replace(shape, flavor_overridden=new.flavor_overridden)


def _totals(placing: Placing) -> Mapping[str, int]:
    return parse_shape(placing.resources, placing.extra_specs, placing.image_properties).totals


def _verifying(instance: Instance, operation: Operation) -> Instance:
    if instance.state is not InstanceState.VERIFY:
        raise Conflict(f"cannot {operation} {quoted(instance.name)}: it is {instance.state}, and no resize awaits that")
    return instance
