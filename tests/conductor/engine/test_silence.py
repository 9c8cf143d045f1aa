"""Work for a silent agent waits in the database. The cluster is simulated, on the real store, with no faults."""

import logging
from collections import Counter

import pytest

from roost.common import bus
from roost.common.context import Context
from roost.common.errors import Busy
from roost.common.instances import Build
from roost.conductor.engine.silence import MISSES
from roost.conductor.state.instance_rows import LEASE_S
from tests.simulation.control import DOWN_S
from tests.simulation.world import World

CONTEXT = Context(project_id="blue")
BUILD = Build(name="v1", resources={"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 10}, force=("A",))


class Cluster:
    """One instance on node A, and a record of the conductor's calls."""

    def __init__(self, world):
        self.world, self.machine, self.calls, self.busy = world, world.machines["a"], [], False
        deliver = world.network.call

        def call(topic, server, name, context, *rest):
            self.calls.append((topic, name, context))
            if self.busy and name == "select_destinations":
                raise Busy("the project has too much waiting")
            return deliver(topic, server, name, context, *rest)

        world.network.call = call

    @property
    def conductor(self):
        return self.world.conductors["c1"]

    @property
    def instance(self):
        return self.conductor.instances.find(CONTEXT, "v1")

    def build(self):
        self.conductor.instances.build_instances(CONTEXT, BUILD)
        self.run(2)

    def run(self, seconds):
        """Returns how many calls went to each topic."""
        before = len(self.calls)
        for _ in range(seconds):
            self.world.chance.elapsed += 1
            self.conductor.watcher.look()
            self.conductor.finish()
        return Counter(topic for topic, *_ in self.calls[before:])

    def stop_on_dead_agent(self):
        self.build()
        self.machine.lose_power()
        self.conductor.operations.stop_instance(CONTEXT, "v1")
        return self.run(10)


@pytest.fixture
def cluster():
    with World(1, sql=True).running() as world:
        yield Cluster(world)


def test_work_for_a_silent_agent_is_neither_sent_nor_held_nor_swept(cluster):
    assert cluster.stop_on_dead_agent()[bus.AGENT] == MISSES
    assert cluster.run(2 * DOWN_S)[bus.AGENT] == 0
    assert (cluster.instance.state, cluster.conductor.engine.in_progress) == ("stopping", 0)
    assert cluster.conductor.store.due_projects(2 * LEASE_S) == []


def test_an_agent_whose_node_is_down_is_never_called(cluster):
    cluster.build()
    cluster.machine.lose_power()
    cluster.run(2 * DOWN_S)
    cluster.conductor.instances.delete_instance(CONTEXT, "v1")
    assert cluster.run(10)[bus.AGENT] == 0
    assert cluster.conductor.engine.in_progress == 0


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("away_s", [0, 2 * DOWN_S])
def test_work_resumes_when_the_agent_is_back(cluster, restarted, away_s):
    cluster.stop_on_dead_agent()
    cluster.run(away_s)
    if restarted:
        cluster.world.restart_conductor("c1")
    cluster.machine.boot()
    cluster.machine.report()
    cluster.run(2)
    assert (cluster.instance.state, cluster.instance.failed) == ("stopped", False)


def test_work_ends_when_the_node_is_fenced(cluster):
    cluster.stop_on_dead_agent()
    cluster.conductor.nodes.fence_node(CONTEXT, "A")
    assert cluster.run(2)[bus.AGENT] == 0
    assert cluster.instance.reason == "stop failed: A is fenced"


def test_a_delete_ends_when_the_node_is_removed(cluster):
    cluster.stop_on_dead_agent()
    cluster.conductor.instances.delete_instance(CONTEXT, "v1")
    cluster.run(2)
    cluster.conductor.nodes.fence_node(CONTEXT, "A")
    cluster.conductor.nodes.remove_node(CONTEXT, "A")
    assert cluster.run(3)[bus.AGENT] == 0
    assert list(cluster.conductor.store.everything()) == []


def test_a_survey_does_not_call_silent_agents(cluster):
    cluster.build()
    cluster.conductor.operations.migrate_instance(CONTEXT, "v1", False, "B")
    cluster.world.restart_conductor("c1")
    [work] = cluster.conductor.lanes()
    [(_, moving)] = cluster.conductor.runner.run(work)
    target = moving.attempt.selection
    cluster.conductor.store.swap([(moving, moving.with_survey())])
    cluster.machine.crash()
    cluster.world.machines[target.agent].lose_power()
    cluster.run(10)
    assert cluster.run(10)[bus.AGENT] == 0
    assert cluster.instance.following


def test_the_scheduler_is_told_whose_build_it_is(cluster):
    cluster.build()
    [context] = [context for _, name, context in cluster.calls if name == "select_destinations"]
    assert (context["project_id"], context.get("role", "admin")) == ("blue", "admin")


def test_a_busy_scheduler_is_asked_again_and_is_no_outage(cluster):
    errors = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = errors.append
    logging.getLogger("roost").addHandler(handler)
    try:
        cluster.busy = True
        cluster.build()
        assert cluster.instance.state == "scheduling"
        cluster.busy = False
        cluster.run(3)
    finally:
        logging.getLogger("roost").removeHandler(handler)
    assert (cluster.instance.state, errors) == ("active", [])
