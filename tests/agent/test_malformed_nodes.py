"""Many nodes share a message, so what a driver gets wrong about one must not silence the rest."""

import math

import pytest
from msgspec.structs import replace

from roost.common import wire
from roost.common.reports import Registration, Report
from roost.common.resources import Inventory, NodeFacts
from tests.agent.test_reporter import INTERVAL_S, World


class StrictWorld(World):
    """It parses what it is sent, as the bus does."""

    def register_nodes(self, context, registration):
        return super().register_nodes(context, wire.parse(registration, Registration, "the registration"))

    def update_resource_stats(self, report):
        super().update_resource_stats(wire.parse(report, Report, "the report"))


@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize(
    "fault", [{"name": "a\nb"}, {"inventories": {"VCPU": Inventory(-1)}}, {"facts": NodeFacts(maintenance="x" * 256)}]
)
def test_a_malformed_node_falls_silent_alone_until_it_is_mended(caplog, fault, served):
    world = StrictWorld(3).run(1) if served else StrictWorld(3)
    sound = world.rack.specs
    world.rack.specs = [replace(sound[0], **fault), *sound[1:]]
    world.run(3 * INTERVAL_S)
    assert set(world.heard(since=INTERVAL_S)) == {"cn-1", "cn-2"}
    assert caplog.text.count("cannot serve") == 1
    assert sound[0].id in caplog.text
    world.rack.specs, mended_at = sound, world.now
    assert set(world.run(2 * INTERVAL_S).heard(since=mended_at)) == {"cn-0", "cn-1", "cn-2"}


def test_a_metric_that_is_no_number_is_left_out():
    world = StrictWorld(2)
    key = world.rack.specs[0].id
    world.rack.metrics = lambda: {key: {"watts": math.nan, "heat": math.inf, "": 1, "load": 0.5}}
    assert set(world.run(1).heard()) == {"cn-0", "cn-1"}
    assert world.cache.heartbeats[key].metrics == {"load": 0.5}
