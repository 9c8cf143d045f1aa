"""What users and operators ask for, at random. They only ever tell the truth about which nodes are off."""

from contextlib import suppress

from msgspec.structs import replace

from roost.common.context import Context
from roost.common.errors import Conflict, NotFound, Unavailable
from roost.common.instances import Build, InstanceState, Sizing
from tests.simulation import teams
from tests.simulation.control import RESERVATION_INTERVALS
from tests.simulation.fleet import DEVICE_CLASSES

MAX_INSTANCES = 5


def _context(world):
    return Context(f"req-{world.chance.new_id()}")


def use(world, conductor):
    chance = world.chance
    instances = [each for each in world.storage.instances.values() if not each.tombstoned]
    if world.has_teams and chance.random() < 0.08:
        return teams.change_quota(world, conductor)
    most = 2 * teams.MAX_INSTANCES if world.has_teams else MAX_INSTANCES
    if chance.random() < (0.9 if world.has_teams else 0.6) * (1 - len(instances) / most) or not instances:
        return _build(world, conductor)
    idle = [each for each in instances if each.home and not each.state.busy]
    instance = chance.choice(idle if idle and chance.random() < 0.85 else instances)
    context, key, operations = _context(world), instance.id, conductor.operations
    if chance.random() < 0.12 or (instance.state is InstanceState.ERROR and chance.random() < 0.5):
        return conductor.instances.delete_instance(context, key)
    if instance.state is InstanceState.VERIFY:
        return chance.choice((operations.confirm_move, operations.revert_move))(context, key)
    match chance.choice(("power", "resize", "resize", "migrate", "live")):
        case "power":
            stopped = instance.state is InstanceState.STOPPED
            if not stopped and chance.random() < 0.4:
                return operations.reboot_instance(context, key)
            return (operations.start_instance if stopped else operations.stop_instance)(context, key)
        case "resize":
            resources = instance.placing.resources
            disk_gb = resources["DISK_GB"] + chance.choice((0, 0, 5))
            return operations.resize_instance(
                context, key, Sizing(resources={"VCPU": chance.randint(1, 4), "DISK_GB": disk_gb})
            )
        case how:
            return operations.migrate_instance(context, key, live=how == "live")


def _build(world, conductor):
    chance = world.chance
    device = {chance.choice(DEVICE_CLASSES): 1} if chance.random() < 0.25 else {}
    request = Build(
        name=f"v{chance.new_id()[:3]}",
        count=chance.choice((1, 1, 2)),
        resources={"VCPU": chance.randint(1, 2), "MEMORY_MB": 512, "DISK_GB": chance.choice((10, 25))} | device,
        extra_specs={"hw:cpu_policy": "dedicated"} if chance.random() < 0.25 else {},
        group=chance.choice((None, None, "together", "apart")),
    )
    if world.has_teams:
        request = replace(request, resources=request.resources | {"VCPU": chance.randint(2, 4)})
        request = replace(request, **teams.fields_of_build(chance))
    conductor.instances.build_instances(_context(world), request)


def operate(world, conductor):
    """Deal with a machine that is off, or else drain a node or put it back in service."""
    chance, context, nodes = world.chance, _context(world), conductor.nodes
    known = world.storage.cache.nodes
    off = [node for m in world.machines.values() if m.off for node in m.driver.node_ids if node in known]
    if off and chance.random() < 0.9:
        node = chance.choice(off)
        if not known[node].fenced:
            chance.note("fence", node[:6])
            nodes.fence_node(context, node)
        if chance.strikes("machine retired"):
            retire(world, conductor, node)
        else:
            nodes.evacuate_node(context, node)
    elif disabled := [key for key, node in sorted(known.items()) if node.disabled is not None and not node.fenced]:
        nodes.enable_node(context, chance.choice(disabled))
    elif chance.random() < 0.5:
        chance.note("drain")
        nodes.drain_node(context, chance.choice(sorted(known)), cold=chance.random() < 0.5)


def retire(world, conductor, node):
    [machine] = [each for each in world.machines.values() if node in each.driver.node_ids]
    if machine.off:
        machine.retired = True
        world.promises.excused.update(world.storage.instances)
        world.vanished.update(each.claim.instance for each in world.storage.cache.on_node.members(node))
        # A restored ledger does not know of every guest that goes with the machine.
        world.vanished.update(each.claim.instance for each in world.hardware.guests.values() if each.claim.node == node)
        conductor.nodes.fence_node(_context(world), node)
        for each in [each for each in world.storage.instances.values() if each.state is InstanceState.VERIFY]:
            conductor.operations.confirm_move(_context(world), each.id)
        conductor.nodes.remove_node(_context(world), node, force=True)


def adopt_strays(world, conductor):
    """Adopt each guest that the database has never known. Destroy a claim of no instance only if Roost advises it."""
    for record in list(world.storage.cache.claims.values()):
        if record.state == "reserved" or record.claim.instance in world.storage.instances:
            continue
        with suppress(Conflict, NotFound, Unavailable):
            try:
                conductor.strays.adopt_instance(_context(world), record.id, f"a{record.claim.instance[:8]}")
                world.chance.note("guest adopted", record.id[:6])
            except Conflict as error:
                if "audit --destroy" in error.message:
                    world.promises.dropped.add(record.reported_id or record.id)
                    conductor.strays.destroy_stray(_context(world), record.id)


def restart_if_ignored(world, machine):
    """A stated limit of a restore: what the ledger knows of a node can be from another life of its agent."""
    cache, served = world.storage.cache, machine.agent.tracker.nodes if machine.agent else {}
    if world.restores and any(
        _is_mistaken(cache, key, each.epoch) for key, each in served.items() if key in cache.nodes
    ):
        world.chance.note("ignored agent restarted", machine.name)
        machine.crash()


def _is_mistaken(cache, key, epoch):
    """Whether the ledger has a later epoch, has fenced this one, or has a deadline by the clock of a lost journal."""
    node, heartbeat = cache.nodes[key], cache.heartbeats.get(key)
    if node.epoch != epoch:
        return node.epoch > epoch
    deadlines = (each.deadline for each in cache.on_node.members(key) if each.state == "reserved")
    longest_s = RESERVATION_INTERVALS * node.interval_s
    return node.fenced or bool(heartbeat and any(each > heartbeat.stamp + longest_s for each in deadlines))
