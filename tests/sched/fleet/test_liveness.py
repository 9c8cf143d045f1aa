"""The states of the nodes that are not up, and whose heartbeats an outage moves."""

from msgspec.structs import replace

from roost.sched.fleet.liveness import discount_outage, states_not_up
from roost.sched.ledger.records import Provider
from tests.rig.ledger import Ledger, new_id


def fleet(*names):
    return Ledger({"nodes": [{"name": name, "resources": {"VCPU": 1}} for name in names]})


def test_every_node_that_is_not_up_is_listed_with_its_state():
    ledger = fleet("up", "silent", "unheard", "disabled", "fenced")
    cache, host, pool = ledger.cache, ledger.host, new_id()

    def listed():
        states = states_not_up(cache, ledger.policy.in_service, ledger.now)
        return {cache.providers[key].name: state for key, state in states.items()}

    cache.put(Provider(pool, "no node", pool))
    assert listed() == {}
    with cache.trial():
        cache.put(replace(host("silent").heartbeat, heard_at=ledger.now - 1e6))
        cache.remove(host("unheard").heartbeat)
        cache.put(replace(host("disabled").node, disabled=""))
        cache.put(replace(host("fenced").node, fenced=True))
        cache.put(replace(host("fenced").heartbeat, heard_at=ledger.now - 1e6))
        assert listed() == {"silent": "down", "unheard": "down", "disabled": "disabled", "fenced": "fenced"}
    assert listed() == {}


def test_neither_a_wrong_clock_nor_a_node_of_novas_takes_part_in_forgiveness():
    ledger = fleet("A", "ahead", "nova")
    cache, host, now = ledger.cache, ledger.host, ledger.now
    cache.put(replace(host("ahead").heartbeat, heard_at=now + 1e6))
    cache.put(replace(host("nova").node, agent=""))
    discount_outage(cache, now + 1, now + 9)
    assert [host(name).heartbeat.heard_at - now for name in ("A", "ahead", "nova")] == [8, 1e6, 0]
