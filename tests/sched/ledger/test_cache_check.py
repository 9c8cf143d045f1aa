"""The check that fixtures make of a cache notices each kind of damage."""

import pytest

from roost.sched.ledger.cache import Cache
from tests.rig.cache_check import differences
from tests.rig.ledger import Ledger, new_id

DAMAGE = {
    "used": lambda cache: next(iter(cache.used.values())).update(VCPU=7),
    "on_node": lambda cache: cache.on_node.clear(),
    "in_group": lambda cache: cache.in_group.clear(),
    "of_instance": lambda cache: cache.of_instance.clear(),
    "provider_ids": lambda cache: cache.provider_ids.update(stray="x"),
    "column ('free', 'VCPU')": lambda cache: cache.hosts.free("VCPU").fill(99),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_named(name):
    ledger = Ledger({"nodes": [{"name": "A", "resources": {"VCPU": 8}}]})
    ledger.place({"VCPU": 2}, group={"id": new_id(), "policy": "affinity"})
    cache = Cache()  # a copy, because the ledger's own is checked at teardown
    for kind, records in ledger.cache.records.items():
        for key, record in records.items():
            cache.apply(kind, key, record)
    assert differences(cache) == []
    DAMAGE[name](cache)
    assert name in differences(cache)
