"""An instance neither runs twice nor goes back to an old disk, where one node cannot tell that it is out of date."""

import pytest

from roost.common.instances import Build, Sizing
from roost.common.orders import Verb
from roost.conductor.state.instance import Phase
from roost.sched.fleet.catch_up import LONGEST_S
from tests.conductor.workflows.test_crashes import (
    CONTEXT,
    build,
    build_on_pool,
    confirm,
    delete,
    evacuate,
    grow,
    operation,
    outcome,
    outgrow,
    revert,
    stop,
    take_step,
)
from tests.conductor.workflows.test_restore_points import restore, the_guest
from tests.simulation.control import DOWN_S
from tests.simulation.hardware import disk_of
from tests.simulation.world import World

start, migrate = operation("start_instance"), operation("migrate_instance")


@pytest.fixture
def world():
    with World(0, sql=False).running() as world:
        yield world


def the_instance(world):
    [instance] = [each for each in world.storage.instances.values() if each.name == "v1"]
    return instance


def step_until(world, reached):
    for _ in range(40):
        if reached(the_instance(world)):
            return
        take_step(world)
    pytest.fail(f"it is still {the_instance(world)}")


def finish(world):
    """Take every step that can be taken, without the watcher, which could find the newer copy first."""
    for _ in range(40):
        take_step(world)


def report(world):
    for machine in (each for each in world.machines.values() if not each.is_cut_off):
        machine.boot()
        machine.report()
        machine.work()


@pytest.mark.parametrize("verb", [Verb.BUILD, Verb.START])
def test_a_restored_order_does_not_start_the_copy_that_was_evacuated(world, verb):
    build_on_pool(world)
    if verb is Verb.START:
        world.settle()
        stop(world)
        world.settle()
        start(world)
    step_until(world, lambda instance: instance.state in ("building", "starting"))
    backup = world.storage.back_up()
    finish(world)
    evacuate(world)
    finish(world)
    guest = the_guest(world)
    restore(world, backup)
    report(world)
    finish(world)
    assert (outcome(world), the_guest(world)) == (("active", False, 1), guest)


def test_the_old_copy_waits_for_a_silent_node_and_gives_way_once_that_reports(world):
    build_on_pool(world)
    step_until(world, lambda instance: instance.state == "building")
    backup = world.storage.back_up()
    finish(world)
    evacuate(world)
    finish(world)
    silent = world.machines[the_instance(world).home.agent]
    silent.is_cut_off = True
    restore(world, backup)
    report(world)
    finish(world)
    assert sum(guest.running for guest in world.hardware.guests.values()) == 1
    world.chance.elapsed += LONGEST_S
    finish(world)
    assert sum(guest.running for guest in world.hardware.guests.values()) == 2
    world.settle()
    assert (the_instance(world).state, len(world.hardware.guests)) == ("active", 1)


@pytest.mark.parametrize("phase", [Phase.RECEIVE, Phase.STOP, Phase.SEND, Phase.BUILD])
def test_a_restored_move_keeps_the_guest_that_has_arrived_though_all_journals_are_lost(world, phase):
    build(world)
    world.settle()
    migrate(world)
    step_until(world, lambda instance: instance.move.phase is phase)
    backup = world.storage.back_up()
    step_until(world, lambda instance: instance.move.phase is Phase.FINISH)
    guest = the_guest(world)
    for machine in world.machines.values():
        machine.lose_journal()
    restore(world, backup)
    world.settle()
    assert (the_guest(world), len(world.hardware.guests)) == (guest, 1)


def test_a_start_waits_for_the_drop_of_a_copy_that_runs_without_its_disk(world):
    build(world)
    world.settle()
    migrate(world)
    step_until(world, lambda instance: instance.move.phase is Phase.FINISH)
    del world.hardware.disks[disk_of(the_instance(world).home.decision)]
    world.vanished.add(the_instance(world).id)
    world.machines["a"].lose_power()
    world.conductors["c1"].nodes.fence_node(CONTEXT, "A")
    report(world)
    step_until(world, lambda instance: instance.state == "stopped")
    start(world)
    assert outcome(world) == ("active", True, 1)


@pytest.mark.parametrize("moves", [False, True])
def test_an_instance_takes_on_a_claim_that_was_decided_otherwise_between_two_restores(world, moves):
    filler = Build(name="filler", resources={"VCPU": 1, "DISK_GB": 25}, force=("A",))
    world.conductors["c1"].instances.build_instances(CONTEXT, filler)
    world.settle()
    build(world)
    unplaced = world.storage.back_up()
    world.settle()
    placed, on_pool = world.storage.back_up(), the_instance(world).home
    delete(world)
    world.conductors["c1"].instances.delete_instance(CONTEXT, "filler")
    world.settle()
    world.machines["a"].lose_journal()
    restore(world, unplaced)
    world.settle()
    on_node = the_instance(world).home
    assert (on_node.claim, on_node.decision.pool, on_pool.decision.pool) == (on_pool.claim, "", "pool")
    written = world.hardware.disks[disk_of(on_node.decision)]

    restore(world, placed)
    report(world)
    if moves:
        migrate(world)
        finish(world)
    world.settle()
    instance = the_instance(world)
    assert (instance.state, instance.failed, instance.home.node_name != "A") == ("active", False, moves)
    assert written <= world.hardware.disks[disk_of(instance.home.decision)]


def test_a_restored_build_that_has_failed_follows_its_first_guest_when_that_node_returns(world):
    build(world)
    backup = world.storage.back_up()
    world.settle()
    operation("resize_instance", Sizing(resources={"VCPU": 2}))(world)
    world.settle()
    operation("confirm_move")(world)
    world.settle()
    claim, _, written = the_guest(world)
    machine = world.machines["a"]
    restore(world, backup)
    world.schedulers["s1"].turn()
    machine.crash()
    world.chance.elapsed += 2 * DOWN_S
    step_until(world, lambda instance: instance.state == "error")
    report(world)
    conductor = world.conductors["c1"]
    conductor.watcher.look()
    machine.lose_power()
    conductor.nodes.fence_node(CONTEXT, "A")
    finish(world)
    assert [drop.awaits_home for drop in the_instance(world).drops] == [True]
    world.settle()
    assert the_guest(world) == (claim, False, written)


@pytest.mark.parametrize("resize", [grow, outgrow])
def test_a_confirmed_guest_outlives_the_late_drop_of_a_revert_that_a_restore_has_lost(world, resize):
    for action in (build, resize):
        action(world)
        world.settle()
    guest = the_guest(world)
    revert(world)
    backup = world.storage.back_up()
    step_until(world, lambda instance: any(drop.confirmed for drop in instance.drops))
    world.chance.rates = {"message delayed": 1}
    take_step(world)
    world.chance.rates = {}
    restore(world, backup)
    world.machines["a"].lose_power()
    world.conductors["c1"].nodes.fence_node(CONTEXT, "A")
    step_until(world, lambda instance: instance.failed)
    report(world)
    confirm(world)
    step_until(world, lambda instance: any(drop.confirmed for drop in instance.drops))
    assert "execute_orders" in [name for _, _, name, *_ in world.network.late]
    while world.network.late:
        world.network.deliver_late()
    world.settle()
    claim, _, written = the_guest(world)
    assert claim == guest[0] and written >= guest[2]
