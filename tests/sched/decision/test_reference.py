"""The real scheduler agrees with the plain one, while the fleet changes under its caches."""

import pytest

from tests.sched.decision import reference
from tests.sched.decision.worlds import World


@pytest.mark.parametrize("first_seed", range(0, 60, 10))
def test_the_same_nodes_pass_with_the_same_weights(first_seed):
    placed = refused = 0
    for seed in range(first_seed, first_seed + 10):
        world = World(seed)
        for step in range(25):
            request = world.request()
            expected = reference.schedule(world, request)
            weights, order = world.decide(request)
            assert weights == pytest.approx(expected, rel=0, abs=1e-6), f"seed {seed}, step {step}"
            assert sorted(order) == sorted(expected)
            assert [expected[name] for name in order] == pytest.approx(
                sorted(expected.values(), reverse=True), abs=1e-6
            )
            if order:
                world.add_guest(next(host for host in world.hosts if host["name"] == order[0]), request)
            placed, refused = placed + bool(order), refused + (not order)
            world.drift()
    assert min(placed, refused) > 20
