"""A resize to another size of page holds both sorts of memory until one of its claims is dropped."""

import pytest

from roost.common.errors import NoValidHost
from tests.rig.ledger import Ledger

NODE = {"name": "A", "resources": {"VCPU": 8, "MEMORY_MB": 16384}, "numa": {"huge_pages": {"2MB": 2048, "1GB": 4}}}


@pytest.mark.parametrize(("before", "left_mb"), [({}, 4096), ({"hw:mem_page_size": "2MB"}, 8192)])
def test_it_lends_no_ordinary_memory_to_others(before, left_mb):
    ledger, size = Ledger({"nodes": [NODE]}), {"VCPU": 1, "MEMORY_MB": 4096}
    instance = ledger.place(size, extra_specs=before).decision.instance
    ledger.place(size, extra_specs={"hw:mem_page_size": "1GB"}, instances=[instance], move={"stay": True})
    with pytest.raises(NoValidHost, match="short of 1 MEMORY_MB outside its huge pages"):
        ledger.place({"MEMORY_MB": left_mb + 1})
    assert ledger.place({"MEMORY_MB": left_mb}).node_name == "A"
