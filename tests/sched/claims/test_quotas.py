"""Promise 8 and rule 26."""

import pytest

from roost.common.errors import InvalidInput, NoValidHost, OverQuota
from roost.common.sharing.quotas import QuotaChange
from roost.sched.claims.quotas import change_quota, quota_view
from tests.rig.ledger import new_id
from tests.rig.waiting import QueuedLedger, nodes_of


def test_a_refusal_names_the_class_the_limit_and_the_use_and_reserves_nothing():
    ledger = QueuedLedger(nodes_of(64))
    ledger.quota("red", VCPU=10)
    ledger.ask("a", 4)
    with pytest.raises(OverQuota, match="'red' has a quota of 10 VCPU and uses 4, so it cannot have 8 more") as refusal:
        ledger.ask("b", 2, count=4, queue=False)
    assert refusal.value.kwargs == {"resource": "VCPU", "limit": 10, "used": 4, "wanted": 8}
    assert ledger.ask("c", 6) and ledger.ask("d", 32, project="blue")
    assert ledger.running == {"a", "c", "d"}


def test_the_default_applies_class_by_class_unless_a_project_has_its_own():
    ledger = QueuedLedger(nodes_of(64))
    ledger.quota("*", VCPU=4, instances=2)
    ledger.quota("red", VCPU=-1)
    assert quota_view(ledger.cache, "red").limits == {"instances": 2}
    assert ledger.ask("a", 16, count=2)
    for name, project in (("b", "red"), ("c", "blue")):
        with pytest.raises(OverQuota, match="2 instances" if project == "red" else "4 VCPU"):
            ledger.ask(name, 8, project=project, queue=False)
    ledger.quota("red", VCPU=None)
    assert (quota_view(ledger.cache, "red").limits, list(ledger.cache.quotas)) == ({"VCPU": 4, "instances": 2}, ["*"])


def test_what_is_really_claimed_counts():
    gpus = [{"name": "gpu", "count": 4, "resources": {"PGPU": 1}}]
    node = {"name": "A", "resources": {"PCPU": 16, "MEMORY_MB": 8192}, "numa": {"cells": 1, "threads": 2}}
    alias = '{"name": "big", "resource_class": "PGPU"}'
    ledger = QueuedLedger({"nodes": [node | {"devices": gpus}]}, {"pci": {"alias": alias}})
    ledger.quota("red", PGPU=1, PCPU=3)
    shape, pinned = {"VCPU": 1, "MEMORY_MB": 512}, {"hw:cpu_policy": "dedicated"}
    with pytest.raises(OverQuota, match="1 PGPU"):
        ledger.ask("alias", shape, extra_specs=pinned | {"pci_passthrough:alias": "big:2"})
    with pytest.raises(OverQuota, match="3 PCPU and uses 0, so it cannot have 4 more"):
        ledger.ask("cores", shape | {"VCPU": 2}, extra_specs=pinned | {"hw:cpu_thread_policy": "isolate"})
    assert not ledger.cache.claims


def test_a_lowered_quota_refuses_growth_but_no_move_and_no_shrinking():
    ledger = QueuedLedger(nodes_of(8, 8))
    ledger.ask("a", 4)
    ledger.quota("red", VCPU=1, instances=0)

    def move(vcpus, **move):
        with ledger.cache.trial():
            fields = {"instances": ledger.requests["a"].instances, "claims": [new_id()], "move": move}
            ledger.select({"VCPU": vcpus}, project="red", avoid=[ledger.node_of("a")], **fields)
            return quota_view(ledger.cache, "red").used

    assert move(4, same_shape=True) == move(2) == {"VCPU": 4, "instances": 1}
    with pytest.raises(OverQuota, match="uses 4, so it cannot have 1 more"):
        move(5)


def test_preemptible_instances_have_a_quota_of_their_own():
    ledger = QueuedLedger(nodes_of(64))
    ledger.quota("red", VCPU=1)
    assert ledger.ask("a", 16, preemptible=True) and ledger.ask("b", 1)
    change_quota(ledger.cache, "red", QuotaChange(preemptible_limits={"VCPU": 20}))
    with pytest.raises(OverQuota, match="a preemptible quota of 20 VCPU and uses 16"):
        ledger.ask("c", 8, preemptible=True, queue=False)


def test_a_quota_has_the_highest_priority():
    ledger = QueuedLedger(nodes_of(64))
    change_quota(ledger.cache, "*", QuotaChange(max_priority=0))
    change_quota(ledger.cache, "red", QuotaChange(max_priority=5))
    assert ledger.ask("a", 1, priority=5)
    with pytest.raises(OverQuota, match="priorities up to 0, not 1"):
        ledger.ask("b", 1, priority=1, project="blue")


def test_a_request_waits_for_quota_holds_no_room_and_is_not_starved_by_smaller_ones():
    ledger = QueuedLedger(nodes_of(8))
    ledger.quota("red", VCPU=4)
    assert ledger.ask("a", 2) and ledger.ask("b", 2)
    assert not ledger.ask("large", 4) and not ledger.ask("small", 1)
    assert (ledger.place_of("large").waits_for, ledger.cache.holds) == ("quota", {})
    ledger.end("a")
    with pytest.raises(OverQuota, match="uses 2, with 4 more held for its waiting requests"):
        ledger.ask("impatient", 1, queue=False)
    ledger.end("b")
    assert (ledger.running, ledger.waiting) == ({"large"}, ["small"])
    ledger.quota("red", VCPU=5)
    assert ledger.running == {"large", "small"}


def test_a_request_above_a_limit_is_refused_at_once_or_if_it_already_waits_holds_nothing():
    ledger = QueuedLedger(nodes_of(8))
    ledger.quota("red", VCPU=4)
    with pytest.raises(OverQuota):
        ledger.ask("never", 5)
    assert ledger.ask("a", 1) and not ledger.ask("large", 4)
    ledger.quota("red", VCPU=3)
    assert ledger.ask("b", 2)


def test_a_request_that_is_over_quota_for_now_and_can_never_fit_does_not_wait():
    ledger = QueuedLedger(nodes_of(8, 8))
    ledger.quota("red", VCPU=12)
    ledger.ask("a", 8)
    with pytest.raises(NoValidHost, match="can ever fit"):
        ledger.ask("b", 9)


def test_a_misspelt_class_is_refused():
    with pytest.raises(InvalidInput, match="did you mean VCPU"):
        QueuedLedger(nodes_of(1)).quota("red", VCPUS=1)
