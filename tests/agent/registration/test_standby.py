"""Who takes a node that several agents list, on a real scheduler and a clock that the test moves."""

import uuid

import pytest

from roost.agent.registration.registrar import Registrar
from roost.common.context import Context
from roost.common.reports import Owner, Report, Snapshot
from roost.common.resources import NodeSpec
from roost.testing.cloud import wait_until


class Peer:
    """An agent that reports every 60 s, and does nothing but take turns."""

    def __init__(self, cloud, name):
        self.cloud, self.name, self.now, self.seq, self.served = cloud, name, 0, 0, {}
        self._registrar = Registrar(name, cloud.scheduler, lambda: self.now)

    def look(self, nodes, after_s=0):
        self.now += after_s
        lost, granted = self._registrar.register_shared(self.served, [n for n in nodes if n.id not in self.served], 60)
        self.served = {key: epoch for key, epoch in self.served.items() if key not in lost}
        self.served |= {spec.id: grant.epoch for spec, grant in granted}
        return [node for node in nodes if node.id in self.served]

    def report(self, node):
        self.seq += 1
        snapshot = Snapshot(node, self.served[node.id], self.seq)
        self.cloud.scheduler.update_resource_stats(Report(self.name, str(uuid.UUID(int=0)), 60, 0, (snapshot,)))
        wait_until(lambda: self._seq_in_ledger(node) == self.seq)

    def _seq_in_ledger(self, node):
        return self.cloud.scheduler.call(Context(), "get_owners", dict[str, Owner], nodes=[node.id])[node.id].seq


N, M = (NodeSpec(str(uuid.uuid4()), name, {}) for name in "nm")


@pytest.fixture
def peers(local_cloud):
    """The first serves N, and the others have seen that."""
    cloud = local_cloud()
    found = [Peer(cloud, name) for name in "xyz"]
    assert [peer.look([N]) for peer in found] == [[N], [], []]
    return found


def test_a_node_stays_with_an_agent_that_reports(peers):
    x, y, _ = peers
    for _ in range(10):
        x.report(N)
        assert y.look([N], after_s=60) == y.look([N], after_s=60) == []


def test_after_three_silent_intervals_one_standby_takes_the_node_and_the_owner_lets_go(peers):
    x, y, z = peers
    turns = [[y.look([N], after_s=60), z.look([N], after_s=60)] for _ in range(3)]

    assert turns == [[[], []], [[], []], [[N], []]]
    assert x.look([N]) == x.look([N]) == []
    assert y.served == {N.id: 2}


def test_an_outage_of_all_agents_moves_nothing(peers):
    x, y, _ = peers
    assert y.look([N], after_s=86400) == []
    assert x.look([N], after_s=86400) == [N]


def test_a_new_node_goes_to_the_agent_that_has_the_rest(peers):
    x, y, _ = peers
    assert y.look([N, M]) == []
    assert x.look([N, M]) == [N, M]


def test_a_restarted_owner_does_not_wait(peers):
    assert Peer(peers[0].cloud, "x").look([N]) == [N]
