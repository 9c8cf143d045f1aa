"""The nearest miss is the node that the reader can do something about."""

import pytest

from roost.common.errors import NoValidHost
from roost.sched import nodes
from tests.rig.ledger import Ledger


def test_a_disabled_node_that_would_fit_is_nearer_than_one_that_never_could():
    fleet = [{"name": "plain", "resources": {"VCPU": 8}}, {"name": "gpu", "resources": {"VCPU": 8, "VGPU": 1}}]
    ledger = Ledger({"nodes": fleet})
    nodes.disable(ledger.cache, "gpu", "new fan")
    with pytest.raises(NoValidHost, match="nearest: gpu is disabled: new fan"):
        ledger.place({"VCPU": 1, "VGPU": 1})
