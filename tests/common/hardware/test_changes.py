"""No change of a node lets a second instance have a device, CPU or page that a first one holds."""

import random

import pytest
from msgspec.structs import replace

from roost.agent.claims.admission import objection
from roost.common import wire
from roost.common.errors import Conflict, NoValidHost
from roost.common.hardware.offer import Hardware
from roost.common.hardware.withheld import withheld_by
from roost.common.requests import Request
from roost.common.resources import Inventory
from roost.sched.claims.consumers import AllocationWrite, set_allocations
from roost.sched.insight.capacity.count import CapacityCount
from tests.common.hardware.changing import PINNED, Changing, ask, card, cell, node
from tests.rig.ledger import new_id

PORT, FUNCTION, OTHER = "0000:18:00.0", "0000:18:02.0", "0000:af:00.0"
GPU = ask(PGPU=1)
ISOLATED = PINNED | {"hw:cpu_thread_policy": "isolate"}
MB2, GB1 = 2048, 1048576
SWITCH = card("", key="switch")


def paged(memory_mb, size):
    return ask(memory_mb=memory_mb, specs={"hw:mem_page_size": size})


def with_pages(*pages, ram_ratio=1.0):
    cells = (cell(key, shared=[2 * key, 2 * key + 1], pages=each) for key, each in enumerate(pages))
    return node(*cells, ram_ratio=ram_ratio)


# The node and the first request; the changed node and the second; what the refusal says; what the audit calls it.
CHANGES = {
    "class": (node(card(FPGA=1)), ask(FPGA=1), node(card(PGPU=1)), GPU, "claimed as FPGA, and is now", "device"),
    "second class": (node(card(FPGA=1)), ask(FPGA=1), node(card(FPGA=1, PGPU=1)), GPU, "claimed as FPGA", "device"),
    "shares": (node(card(PGPU=1)), GPU, node(card(PGPU=4)), GPU, "when it had 1 PGPU", "device"),
    "finer shares": (node(card(PGPU=4)), GPU, node(card(PGPU=8)), ask(PGPU=7), "when it had 4 PGPU", "device"),
    "ratio": (
        *(node(card(PGPU=1)), GPU, node(card(PGPU=Inventory(1, allocation_ratio=2))), GPU),
        *("when it had 1 PGPU", "device"),
    ),
    "id": (
        *(node(card(name="gpu", PGPU=1)), GPU, node(card(key="new", name="gpu", PGPU=1)), GPU),
        *("claimed under another provider", "device"),
    ),
    "id, name, parent and cell": (
        *(node(card(PGPU=1)), GPU, node(SWITCH, card(key="new", parent=SWITCH.id, cell=0, PGPU=1)), GPU),
        *("claimed under another provider", "device"),
    ),
    "case of the address": (
        *(node(card(PGPU=1)), GPU, node(card("0000:3B:00.0", PGPU=1)), GPU),
        *("claimed under another provider", "device"),
    ),
    "address passed on": (
        *(node(card(key="a", PGPU=1)), GPU, node(card(OTHER, key="a", FPGA=1), card(key="b", PGPU=1)), GPU),
        *("claimed under another provider", "device"),
    ),
    "second entry": (
        *(node(card(name="b", PGPU=1)), GPU, node(card(name="b", PGPU=1), card(key="a", name="a", PGPU=1)), GPU),
        *("claimed under another provider", "device"),
    ),
    "functions appear": (
        *(node(card(PORT, PGPU=1)), GPU, node(card(FUNCTION, PGPU=1), functions={FUNCTION: PORT}), GPU),
        *(f"{PORT}, which is claimed", "device"),
    ),
    "functions vanish": (
        *(node(card(FUNCTION, PGPU=1), functions={FUNCTION: PORT}), GPU, node(card(PORT, PGPU=1)), GPU),
        *(f"{FUNCTION}, which is claimed", "device"),
    ),
    "sets swapped, then shared": (
        *(node(cell(0, [0, 1], [2, 3])), ask(2, specs=PINNED), node(cell(0, [2, 3], [0, 1])), ask()),
        *("the shared set has CPU 2-3, which a pinned guest holds", "cpu"),
    ),
    "sets swapped, then shared in a cell": (
        *(node(cell(0, [0], [1])), ask(specs=PINNED), node(cell(0, [1], [0])), ask(specs={"hw:numa_nodes": 1})),
        *("the shared set has CPU 1", "cpu"),
    ),
    "sets swapped, then pinned": (
        *(node(cell(0, [0, 1], [2, 3])), ask(), node(cell(0, [2, 3], [0, 1])), ask(specs=PINNED)),
        *("the dedicated set has CPU 0-1, on which a guest still floats", "cpu"),
    ),
    "shared in another cell": (
        *(node(cell(0, [], [0]), cell(1)), ask(specs=PINNED), node(cell(0), cell(1, [0])), ask()),
        *("the shared set has CPU 0", "cpu"),
    ),
    "size of pages": (
        *(with_pages({MB2: 1024}), paged(2048, "2MB"), with_pages({GB1: 2}), paged(1024, "1GB")),
        *("2048 MiB in pages of 2048 KiB in NUMA cell 0, which now has 0", "pages"),
    ),
    "cell of pages": (
        *(with_pages({MB2: 512}, {}), paged(1024, "2MB"), with_pages({}, {MB2: 512}), paged(2, "2MB")),
        *("in NUMA cell 0, which now has 0", "pages"),
    ),
    "cells merged": (
        *(with_pages({}, {MB2: 512}), paged(1024, "2MB"), with_pages({MB2: 512}), paged(2, "2MB")),
        *("in NUMA cell 1, which is gone", "pages"),
    ),
    "fewer pages": (
        *(with_pages({MB2: 1024}, {GB1: 4}), paged(2048, "2MB"), with_pages({MB2: 512}, {GB1: 4})),
        *(paged(3072, "small"), "which now has 1024", "pages"),
    ),
    "pages turn ordinary": (
        *(with_pages({MB2: 1024}, ram_ratio=2), paged(2048, "2MB"), with_pages({}, ram_ratio=2), ask(memory_mb=4097)),
        *("which now has 0", "pages"),
    ),
    "memory turns into pages": (
        *(node(cell(0, [0], [1]), ram_ratio=2), ask(memory_mb=4096, specs=PINNED)),
        *(node(cell(0, [0], [1], pages={MB2: 512}), ram_ratio=2), paged(2, "2MB"), "of ordinary memory", "pages"),
    ),
}


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_it_is_refused_until_the_holder_lets_go(change, released):
    before, first, after, second, cause, thing = CHANGES[change]
    site = Changing(before, released)
    holder = site.build(first)
    assert site.audit() == set()
    site.describe(after)
    refusal = site.refusal(second)
    assert cause in refusal and refusal.startswith("no node has room for it now")
    assert site.audit() == {f"{thing}-held-back"}
    site.drop(holder)
    assert site.build(second)


@pytest.mark.parametrize("change", CHANGES)
def test_the_agent_refuses_by_itself_and_the_audit_would_see_it(change):
    before, first, after, second, _, thing = CHANGES[change]
    holder, intruder = Changing(before).build(first), Changing(after).build(second)
    assert objection(after, (), [holder], intruder)
    assert objection(after, (), [holder], replace(intruder, hardware=None))
    site = Changing(after)
    assert ("pages-held-back" if thing == "pages" else f"{thing}-given-twice") in site.audit(holder, intruder)


def test_the_agent_refuses_a_claim_that_was_decided_before_the_change():
    late, site = Changing(node(card(FPGA=1))).build(ask(FPGA=1)), Changing(node(card(PGPU=1)))
    assert "is claimed as FPGA" in objection(site.spec, (), [site.build(GPU)], late)
    late = Changing(node(cell(0, [0], [1]))).build(ask())
    assert "no longer shared" in objection(node(cell(0, [1], [0])), (), [], late)


@pytest.mark.parametrize("change", [{"name": "renamed"}, {"cell": 0}, {"parent": SWITCH.id}, {"PGPU": 2}])
def test_a_device_that_keeps_its_units_is_still_shared(change):
    site = Changing(node(SWITCH, card(PGPU=4)))
    site.build(GPU)
    site.describe(node(SWITCH, device := card(**{"PGPU": 4} | change)))
    assert site.build(GPU) and site.audit() == set()
    assert site.cache.providers[device.id].parent == (device.parent or site.spec.id)


@pytest.mark.parametrize("released", [False, True])
def test_other_devices_are_still_given_out_and_counted(released):
    site = Changing(node(card(PGPU=1)), released)
    site.build(GPU)
    site.describe(node(card(PGPU=4), card(OTHER, PGPU=2)))
    count = CapacityCount(site.policy, wire.parse({"instances": [new_id()], **GPU}, Request, "it"), site.now)
    list(count.count(site.cache))
    assert (count.result().fits, count.result().exact) == (2, True)
    assert [list(site.build(GPU).devices.values()) for _ in range(2)] == [[OTHER]] * 2
    assert "holds hardware back" in site.refusal(GPU)


def test_of_two_entries_for_one_address_only_one_is_given_out():
    site = Changing(node(card(key="a", name="a", PGPU=1), card(key="b", name="b", PGPU=1)))
    both = ask(specs={"resources1:PGPU": 1, "resources2:PGPU": 1, "group_policy": "none"})
    assert "is listed twice, and is not given out as b" in site.refusal(both)
    site.build(GPU)
    assert "under another provider" in site.refusal(GPU)


def test_a_function_is_held_back_as_soon_as_its_port_is_reserved():
    site = Changing(node(card(PORT, FPGA=1), card(FUNCTION, PGPU=1), functions={FUNCTION: PORT}))
    site.place(**ask(FPGA=1))
    assert f"overlaps {PORT}" in site.refusal(GPU)


def test_a_holder_may_be_resized_in_place_and_gets_no_more_shares():
    site = Changing(node(card(PGPU=4)))
    one, _ = site.build(GPU), site.build(GPU)
    site.describe(node(card(PGPU=8)))
    stay = {"instances": [one.instance], "move": {"stay": True}}
    assert "when it had 4 PGPU" in site.refusal(ask(PGPU=2), **stay)
    assert site.build(ask(2, PGPU=1), **stay).devices == one.devices
    assert site.audit() == {"device-held-back"}


def test_a_client_of_the_resource_view_neither_takes_nor_loses_a_device():
    site, device = Changing(node(card(FPGA=1))), card().id
    set_allocations(site.cache, {new_id(): AllocationWrite({device: {"FPGA": 1}})}, site.now)
    site.describe(node(card(PGPU=1)))
    assert "claimed as FPGA" in site.refusal(GPU)
    with pytest.raises(Conflict, match=r"holds PGPU back: .* claimed as FPGA"), site.cache.trial():
        set_allocations(site.cache, {new_id(): AllocationWrite({device: {"PGPU": 1}})}, site.now)


def test_the_rest_of_the_shared_set_is_used_unless_the_agent_cannot_keep_guests_to_it():
    new, old = sites = [Changing(node(cell(0, [0, 1], [2, 3])), released) for released in (False, True)]
    for site in sites:
        site.build(ask(2, specs=PINNED))
        site.describe(node(cell(0, range(4))))
    assert "the agent cannot keep other guests off" in old.refusal(ask())
    assert [new.build(ask(2)).hardware.shared_cpus for _ in range(2)] == [((0, 1),)] * 2
    assert "the shared set has CPU 2-3" in new.refusal(ask())


def test_a_guest_is_not_resized_in_place_onto_pinned_cpus():
    site = Changing(node(cell(0, [0], [1])))
    floating, _ = site.build(ask()), site.build(ask(specs=PINNED))
    site.describe(node(cell(0, [1], [0])))
    assert "the shared set has CPU 1" in site.refusal(ask(), instances=[floating.instance], move={"stay": True})


def test_a_guest_is_not_resized_in_place_into_a_cell_with_no_shared_cpu():
    site, request = Changing(node(cell(0, [0]), cell(1))), ask(specs={"hw:numa_nodes": 1})
    claim = site.build(request)
    site.describe(node(cell(0), cell(1, [0])))
    assert site.decide(request, instances=[claim.instance], move={"stay": True}).cells[0].cell == 1
    assert "no shared CPU" in objection(site.spec, (), [claim], replace(claim, id=new_id(), hardware=None))


def test_a_pinned_cpu_stays_taken_in_another_cell():
    site = Changing(node(cell(0, [], [0]), cell(1, [9])))
    site.build(ask(specs=PINNED))
    site.describe(node(cell(0, [9]), cell(1, [], [0, 1])))
    assert site.build(ask(specs=PINNED)).pinned_cpus == [1]


@pytest.mark.parametrize("specs", [{}, PINNED])
def test_a_whole_core_stays_whole_when_it_gains_a_thread(specs):
    site = Changing(node(cell(0, [], [0])))
    holder = site.build(ask(specs=ISOLATED))
    site.describe(node(cell(0, [] if specs else [1], [0, 1] if specs else [0], cores=((0, 1),))))
    assert "CPU 1" in site.refusal(ask(specs=specs))
    site.drop(holder)
    intruder = site.build(ask(specs=specs))
    assert objection(site.spec, (), [holder], replace(intruder, cells=tuple(map(on_cpu_1, intruder.cells))))


def on_cpu_1(part):
    return replace(part, pins={0: 1})


def random_node(chance):
    sets = [chance.choice("ssddx") for _ in range(8)]
    homes, threads = [chance.randrange(2) for _ in range(4)], chance.random() < 0.5
    cells = []
    for key in range(2):
        cpus = [cpu for cpu in range(8) if homes[cpu // 2] == key and sets[cpu] != "x"]
        cores = tuple(filter(None, (tuple(c for c in cpus if c // 2 == core) for core in range(4)))) if threads else ()
        shared, dedicated = ([cpu for cpu in cpus if sets[cpu] == kind] for kind in "sd")
        cells.append(cell(key, shared, dedicated, cores, chance.choice([{}, {MB2: 512}, {GB1: 2}])))
    cards = [
        card(chance.choice([PORT, FUNCTION, OTHER]), key, **{chance.choice(["PGPU", "FPGA"]): chance.choice([1, 1, 2])})
        for key in chance.sample("abcd", 3)
    ]
    return node(*cells, *cards, functions={FUNCTION: PORT}, ram_ratio=chance.choice([1, 1.5]))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(10))
def test_whatever_changes_the_agent_takes_each_decision_and_nothing_is_given_twice(seed):
    chance, built = random.Random(seed), 0
    site = Changing(random_node(chance))
    kinds = [{}, PINNED, ISOLATED, {"hw:numa_nodes": 1}, {"hw:mem_page_size": "2MB"}, {"hw:mem_page_size": "any"}]
    parts, floats = {}, {}
    for _ in range(150):
        if chance.random() < 0.15:
            site.describe(random_node(chance))
        if site.held and chance.random() < 0.25:
            site.drop(chance.choice(site.held))
        request = ask(1, chance.choice([512, 1024]), chance.choice(kinds), **chance.choice([{}, {"PGPU": 1}]))
        stay = {"instances": [chance.choice(site.held).instance], "move": {"stay": True}} if site.held else {}
        try:
            claim = site.build(request, **(stay if chance.random() < 0.2 else {}))
        except NoValidHost:
            continue
        built += 1
        sizes = {each.id: each.inventories.get("PGPU") for each in site.spec.devices}
        parts[claim.id] = {address: 1 / sizes[key].total for key, address in claim.devices.items()}
        ranges = claim.hardware.shared_cpus if claim.hardware else ()
        floats[claim.id] = {cpu for first, last in ranges for cpu in range(first, last + 1)}
        assert floats[claim.id] or claim.pinned_cpus
        others = [each for each in site.held if each.instance != claim.instance]
        kept = {address for each in site.held[:-1] if each not in others for address in each.devices.values()}
        for other in others:
            assert claim.exclusive_cpus.isdisjoint(other.exclusive_cpus | floats[other.id])
            assert floats[claim.id].isdisjoint(other.exclusive_cpus)
            assert not {PORT, FUNCTION} <= {*parts[claim.id], *parts[other.id]}
        for address in parts[claim.id].keys() - kept:
            holders = {each.instance: parts[each.id][address] for each in others if address in parts[each.id]}
            assert sum(holders.values()) + parts[claim.id][address] <= 1
        assert not site.audit() & {"device-given-twice", "cpu-given-twice"}
        fresh = withheld_by(Hardware.of(site.spec), site.held)
        assert set(fresh.causes if fresh else ()) == set(known.causes if (known := site.host("A").withheld) else ())
    assert built > 20
