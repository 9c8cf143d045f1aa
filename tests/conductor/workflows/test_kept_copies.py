"""The copy that an instance keeps because its home has lost its guest, where that copy has lost its disk."""

import pytest

from roost.common.instances import Build
from roost.conductor.engine.ledger_watcher import SEEK_DISK_S
from tests.conductor.workflows.test_crashes import CONTEXT, confirm, outgrow
from tests.conductor.workflows.test_second_copies import finish, report, the_instance
from tests.simulation.hardware import disk_of, key_of
from tests.simulation.world import World


def build_on_a(world, name, cpus, **fields):
    request = Build(name=name, resources={"VCPU": cpus, "MEMORY_MB": 512, "DISK_GB": 10}, force=("A",), **fields)
    world.conductors["c1"].instances.build_instances(CONTEXT, request)


@pytest.fixture
def world():
    with World(0, sql=False).running() as world:
        build_on_a(world, "v1", 1, preemptible=True)
        world.settle()
        outgrow(world)
        world.settle()
        instance = the_instance(world)
        world.vanished.add(instance.id)
        del world.hardware.guests[key_of(instance.home.decision)]
        world.lost_disk = {(disk := disk_of(instance.move.former.decision)): world.hardware.disks.pop(disk)}
        confirm(world)
        finish(world)
        report(world)
        assert [drop.awaits_home for drop in the_instance(world).drops] == [True]
        yield world


def test_it_is_not_surveyed_again_and_again(world):
    before = the_instance(world)
    for _ in range(3):
        world.conductors["c1"].watcher.look()
        finish(world)
    assert the_instance(world) == before


def test_the_instance_follows_it_once_its_disk_is_back(world):
    world.hardware.disks |= world.lost_disk
    world.chance.elapsed += SEEK_DISK_S
    world.settle()
    instance = the_instance(world)
    assert (instance.home.node_name, instance.drops) == ("A", ())


def test_its_room_can_be_taken_by_preemption(world):
    build_on_a(world, "v2", 4, queue=True)
    world.settle()
    assert {each.name: each.state for each in world.storage.instances.values()} == {"v1": "preempted", "v2": "active"}
