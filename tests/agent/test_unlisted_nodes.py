"""A node that its driver no longer lists gets no new work from then on, and keeps its claims."""

import pytest

from roost.common.context import Context
from roost.sched.fleet import registration
from roost.testing import wait_until
from tests.rig.ledger import Ledger

SMALL, LARGE = {"name": "small", "resources": {"VCPU": 8}}, {"name": "large", "resources": {"VCPU": 64}}


@pytest.mark.parametrize("restart", [True, False])
def test_work_goes_elsewhere_until_the_node_is_listed_again(local_cloud, caplog, restart):
    def serve(*nodes):
        if restart:
            cloud.stop("agent")
            cloud.start_agent({"nodes": list(nodes)})
        else:
            cloud.reload("agent", fleet={"nodes": list(nodes)})

    cloud = local_cloud({"nodes": [SMALL, LARGE]})
    assert cloud.build("old", {"VCPU": 1}).node == "large"
    serve(SMALL)
    wait_until(lambda: "no longer lists" in caplog.text)
    assert "roost node remove" in caplog.text
    assert cloud.build("new", {"VCPU": 1}).node == "small"
    assert cloud.used("large") == {"VCPU": 1}
    serve(SMALL, LARGE)
    wait_until(lambda: not cloud.audit() and all(node.state == "up" for node in cloud.scheduler.get_nodes(Context())))
    assert cloud.build("later", {"VCPU": 16}).node == "large"
    assert sum("no longer lists" in record.getMessage() for record in caplog.records) == 1


def test_a_release_from_an_earlier_epoch_changes_nothing():
    ledger = Ledger({"nodes": [SMALL]})
    assert registration.release_nodes(ledger.cache, {ledger.host("small").id: 0}) == []
    assert ledger.place({"VCPU": 1}).node_name == "small"
