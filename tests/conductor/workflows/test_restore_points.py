"""The database goes back to each step of each workflow, from that workflow's end or from a later one's."""

import pytest

from roost.common.claims import Power
from roost.common.errors import Conflict
from tests.conductor.workflows.test_crashes import (
    CONTEXT,
    WORKFLOWS,
    after_each_step,
    build,
    delete,
    operation,
    outcome,
    take_step,
)
from tests.simulation.hardware import disk_of
from tests.simulation.world import World

KEPT = [name for name, (_, expected) in WORKFLOWS.items() if expected]


def restore(world, backup):
    world.restore(backup)
    world.chance.elapsed += 2
    world.restart_conductor("c1")
    world.restart_conductor("c2")


def the_guest(world):
    """The instance's home as it really is: its claim, whether it runs, and what its disk holds."""
    [instance] = world.storage.instances.values()
    guest = world.hardware.guests[instance.home.claim, instance.home.node]
    assert guest.running is (instance.power is Power.RUNNING)
    return instance.home.claim, guest.running, world.hardware.disks[disk_of(guest.claim)]


@pytest.mark.parametrize("name", KEPT)
def test_an_operation_that_had_ended_ends_the_same_way(name):
    actions, expected = WORKFLOWS[name]
    for world in after_each_step(actions, sql=False):
        backup = world.storage.back_up()
        take_step(world, store=False)
        world.settle()
        guest, trash = the_guest(world), list(world.hardware.trash)
        restore(world, backup)
        assert outcome(world) == expected
        assert (the_guest(world), world.hardware.trash) == (guest, trash)


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in KEPT if WORKFLOWS[name][1][0] != "verify"])
def test_the_instance_follows_a_guest_that_has_moved_on_since(name):
    for world in after_each_step(WORKFLOWS[name][0], sql=False):
        backup = world.storage.back_up()
        take_step(world, store=False)
        world.settle()
        world.chance.elapsed += 1
        operation("migrate_instance")(world)
        world.settle()
        guest = the_guest(world)
        restore(world, backup)
        world.settle()
        assert the_guest(world) == guest
        assert len(world.hardware.guests) == 1


def test_an_agent_that_has_yet_to_rebuild_its_journal_is_not_taken_to_have_lost_the_guest():
    actions, expected = WORKFLOWS["confirm"]
    with World(0, sql=False).running() as world:
        for action in actions[:-1]:
            action(world)
            world.settle()
        guest, [instance] = the_guest(world), world.storage.instances.values()
        machine = world.machines[instance.home.agent]
        machine.lose_journal()
        machine.boot()
        actions[-1](world)
        assert all(take_step(world) for _ in range(5))
        assert (outcome(world), the_guest(world)) == (expected, guest)


@pytest.mark.parametrize("sql", [False, True])
def test_removing_a_node_ends_an_instance_whose_claim_the_ledger_has_already_lost(sql):
    with World(0, sql=sql).running() as world:
        build(world)
        world.settle()
        backup = world.storage.back_up()
        delete(world)
        world.settle()
        restore(world, backup)
        world.machines["a"].report()
        world.machines["a"].lose_power()
        nodes = world.conductors["c1"].nodes
        nodes.fence_node(CONTEXT, "A")
        with pytest.raises(Conflict, match="A still has v1"):
            nodes.remove_node(CONTEXT, "A")
        nodes.remove_node(CONTEXT, "A", force=True)
        [instance] = world.storage.instances.values()
        assert (instance.state, instance.reason) == ("error", "its node A was removed")
