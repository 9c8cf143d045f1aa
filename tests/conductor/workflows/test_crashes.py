"""The conductor dies at each step of each workflow, and another takes the work up from the database."""

import itertools

import pytest

from roost.common.context import Context
from roost.common.instances import Build, Sizing
from tests.simulation.chance import Crash
from tests.simulation.world import World

CONTEXT = Context()


def build(world, disk_gb=10):
    request = Build(name="v1", resources={"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": disk_gb}, force=("A",))
    world.conductors["c1"].instances.build_instances(CONTEXT, request)


def build_on_pool(world):
    build(world, disk_gb=40)


def delete(world):
    world.conductors["c1"].instances.delete_instance(CONTEXT, "v1")


def operation(name, *arguments):
    return lambda world: getattr(world.conductors["c1"].operations, name)(CONTEXT, "v1", *arguments)


def drain(world):
    world.conductors["c1"].nodes.drain_node(CONTEXT, "A")


def evacuate(world):
    world.machines["a"].lose_power()
    world.conductors["c1"].nodes.fence_node(CONTEXT, "A")
    world.conductors["c1"].nodes.evacuate_node(CONTEXT, "A")


stop, confirm, revert = map(operation, ("stop_instance", "confirm_move", "revert_move"))
grow, outgrow = (operation("resize_instance", Sizing(resources={"VCPU": n})) for n in (2, 6))

WORKFLOWS = {
    # The last action is the one under test. Then: the state, whether it is still on A, and its CPUs.
    "build": ([build], ("active", True, 1)),
    "delete": ([build, delete], None),
    "stop": ([build, stop], ("stopped", True, 1)),
    "start": ([build, stop, operation("start_instance")], ("active", True, 1)),
    "resize in place": ([build, grow], ("verify", True, 2)),
    "resize elsewhere": ([build, outgrow], ("verify", False, 6)),
    "confirm": ([build, outgrow, confirm], ("active", False, 6)),
    "revert": ([build, outgrow, revert], ("active", True, 1)),
    "delete in verify": ([build, grow, delete], None),
    "migrate": ([build, operation("migrate_instance")], ("active", False, 1)),
    "migrate stopped on a pool": ([build_on_pool, stop, operation("migrate_instance")], ("stopped", False, 1)),
    "migrate live": ([build, operation("migrate_instance", True)], ("active", False, 1)),
    "drain": ([build_on_pool, drain], ("active", False, 1)),
    "evacuate": ([build_on_pool, evacuate], ("active", False, 1)),
}


def take_step(world, *, store=True):
    """False if there is none. Without `store`, the conductor dies once its message has had its effect."""
    conductor = world.conductors["c1"]
    lanes = conductor.lanes()
    if lanes and store:
        conductor.runner.run(lanes[0])
    elif lanes and lanes[0][0].lane[0] != "store":
        conductor.alive = False
        with pytest.raises(Crash):
            conductor.runner.run(lanes[0])
    world.restart_conductor("c1")
    return bool(lanes)


def after_each_step(actions, *, sql):
    """A fresh cluster for each number of steps of the last action, from none to all."""
    for steps in itertools.count():
        with World(0, sql=sql).running() as world:
            for action in actions[:-1]:
                action(world)
                world.settle()
            actions[-1](world)
            if not all(take_step(world) for _ in range(steps)):
                assert steps > 1
                return
            yield world


def outcome(world):
    world.settle()
    for instance in world.storage.instances.values():
        assert not instance.failed
        assert sum(guest.running for guest in world.hardware.guests.values()) == (instance.state != "stopped")
        return instance.state, instance.home.node_name == "A", instance.home.decision.resources["VCPU"]
    return None


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_crash_after_any_step_changes_nothing(name):
    actions, expected = WORKFLOWS[name]
    for world in after_each_step(actions, sql=True):
        take_step(world, store=False)
        assert outcome(world) == expected


@pytest.mark.parametrize("name", [name for name in WORKFLOWS if "delete" not in name])
def test_a_delete_after_any_step_leaves_nothing(name):
    for world in after_each_step(WORKFLOWS[name][0], sql=False):
        take_step(world, store=False)
        delete(world)
        assert outcome(world) is None
        assert (world.hardware.guests, world.hardware.disks, world.storage.cache.used) == ({}, {}, {})


@pytest.mark.parametrize("live", [False, True])
def test_report_during_a_move(live):
    def pin(name, node):
        shape = {"resources": {"VCPU": 2, "MEMORY_MB": 512}, "extra_specs": {"hw:cpu_policy": "dedicated"}}
        return lambda world: world.conductors["c1"].instances.build_instances(
            CONTEXT, Build(name=name, force=(node,), **shape)
        )

    def pins(world):
        homes = {each.name: each.home for each in world.storage.instances.values()}
        return {name: (home.node_name, home.decision.pinned_cpus) for name, home in homes.items()}

    def move(world):
        assert pins(world) == {"v1": ("A", [4, 5]), "other": ("B", [4, 5])}
        operation("migrate_instance", live, "B")(world)

    for world in after_each_step([pin("v1", "A"), pin("other", "B"), move], sql=False):
        for machine in world.machines.values():
            machine.report()
        world.settle()
        assert pins(world) == {"v1": ("B", [0, 1]), "other": ("B", [4, 5])}
        nodes = world.schedulers["s1"].dispatch("get_nodes", {}, {})
        assert {node["name"]: node["used"]["PCPU"] for node in nodes if node["used"].get("PCPU")} == {"B": 4}
