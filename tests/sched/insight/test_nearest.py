"""The nearest miss is the node that the reader can do something about."""

import itertools

import pytest

from roost.common.errors import NoValidHost, did_you_mean
from roost.sched.fleet import nodes
from tests.rig.ledger import Ledger


def test_a_disabled_node_that_would_fit_is_nearer_than_one_that_never_could():
    fleet = [{"name": "plain", "resources": {"VCPU": 8}}, {"name": "gpu", "resources": {"VCPU": 8, "VGPU": 1}}]
    ledger = Ledger({"nodes": fleet})
    nodes.disable(ledger.cache, "gpu", "new fan")
    with pytest.raises(NoValidHost, match="nearest: gpu is disabled: new fan"):
        ledger.place({"VCPU": 1, "VGPU": 1})


@pytest.mark.parametrize(("length", "most"), [(5, 1000), (255, 16)])
def test_the_search_for_a_near_name_is_bounded(length, most):
    numbers = itertools.count()
    names = (str(number).rjust(length, "n") for number in numbers)
    assert did_you_mean("7".rjust(length, "N"), names) == f"; did you mean {'7'.rjust(length, 'n')}?"
    assert next(numbers) == most


@pytest.mark.parametrize(
    ("choice", "nearest"),
    [
        ({"force": ["small"]}, "small is short of 2 VCPU"),
        ({"avoid": ["large"]}, "small is short of 2 VCPU"),
        ({"force": ["lrage"]}, "large is not among the forced nodes (there is no node 'lrage')"),
    ],
)
def test_a_node_that_the_request_rules_out_comes_last(choice, nearest):
    fleet = [{"name": "large", "resources": {"VCPU": 8}}, {"name": "small", "resources": {"VCPU": 2}}]
    with pytest.raises(NoValidHost) as refusal:
        Ledger({"nodes": fleet}).place({"VCPU": 4}, **choice)
    assert refusal.value.message.endswith(f"nearest: {nearest}")
