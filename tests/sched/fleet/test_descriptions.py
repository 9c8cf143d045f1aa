"""What agents say of their nodes, where other writers have been at the same providers."""

import itertools

import pytest
from msgspec.structs import replace

from roost.common import wire
from roost.common.errors import NoValidHost
from roost.common.names import SHARING_TRAIT
from roost.common.reports import ClaimStatus, Report, Snapshot
from roost.common.resources import DeviceSpec, Inventory, NodeSpec, PoolSpec, Writer
from roost.sched.claims import reports
from roost.sched.ledger.records import Node
from tests.rig.ledger import Ledger, new_id

DISK = {"DISK_GB": Inventory(100)}


class Site(Ledger):
    def __init__(self):
        nodes = [{"name": "A", "resources": {"VCPU": 8}}, {"name": "B", "resources": {"MEMORY_MB": 1}}]
        super().__init__({"nodes": nodes, "pools": [{"name": "nfs", "resources": {"DISK_GB": 5}}]})
        self.spec = NodeSpec(self.host("A").id, "A", {"VCPU": Inventory(8)})
        self._seq = itertools.count(2)

    def report(self, held=(), stamp=0, **changes):
        snapshot = Snapshot(replace(self.spec, **changes), 1, next(self._seq), tuple(held))
        reports.apply_snapshot(self.cache, Report("a", new_id(), 60, stamp, ()), snapshot, self.now)

    def provider(self, name):
        return self.cache.providers[self.cache.provider_ids[name]]

    def edit(self, name, **changes):
        self.cache.put(replace(self.provider(name), **changes))


def test_an_agents_trait_shows_once_the_same_trait_of_another_writer_is_deleted():
    site = Site()
    site.edit("A", traits={"HW_CPU_X86_AVX2": Writer.API})
    site.report(traits=("HW_CPU_X86_AVX2",))
    site.edit("A", traits={})
    site.report(traits=("HW_CPU_X86_AVX2",))
    assert site.provider("A").traits == {"HW_CPU_X86_AVX2": Writer.AGENT}


def test_an_agents_inventory_shows_once_that_of_another_writer_is_deleted():
    site = Site()
    site.report(pools=(PoolSpec("nfs", DISK),))
    assert site.provider("nfs").inventories["DISK_GB"].total == 5
    site.edit("nfs", inventories={})
    site.report(pools=(PoolSpec("nfs", DISK),))
    assert site.provider("nfs").inventories == DISK
    assert SHARING_TRAIT in site.provider("nfs").traits


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"traits": ("HW_OF_A_LATER_RELEASE",)}, "unknown trait 'HW_OF_A_LATER_RELEASE'"),
        ({"traits": ("X\n" * 200,)}, "unknown trait"),
        ({"pools": (PoolSpec("new", DISK), PoolSpec("B", DISK))}, "'B' is the name of a provider that is not a pool"),
        ({"devices": (DeviceSpec(new_id(), "B", DISK),)}, "the name 'B' belongs to"),
    ],
)
def test_a_description_that_is_refused_still_settles_claims_and_says_why(changes, cause):
    site = Site()
    kept, lapsing = site.place({"VCPU": 1}), site.place({"VCPU": 2})
    providers = dict(site.cache.providers)
    site.report([ClaimStatus(kept.decision)], stamp=lapsing.deadline + 1, **changes)
    assert {key: holding.state for key, holding in site.cache.claims.items()} == {kept.claim: "claimed"}
    assert site.cache.providers == providers
    assert wire.parse(site.host("A").node, Node, "the record") == site.host("A").node
    with pytest.raises(NoValidHost, match=f"A is in maintenance: its description is refused: {cause}"):
        site.place({"VCPU": 1}, force=["A"])
    site.report([ClaimStatus(kept.decision)])
    assert site.place({"VCPU": 1}).node_name == "A"
