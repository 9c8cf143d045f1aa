"""Rule 6 for min_unit, max_unit and step_size: they bind only a change that adds something."""

import pytest
from msgspec.structs import replace

from roost.common.resources import Inventory
from tests.common.hardware.changing import PINNED, Changing, ask, card, cell, node

UNITS = [{"max_unit": 2}, {"min_unit": 8}, {"step_size": 5}]


def with_units(spec, name, units):
    return replace(spec, inventories=spec.inventories | {name: replace(spec.inventories[name], **units)})


def staying(claim):
    return {"instances": [claim.instance], "move": {"stay": True}}


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize(("name", "specs"), [("VCPU", {}), ("PCPU", PINNED)])
def test_an_instance_keeps_or_lowers_its_amount_in_place(units, name, specs):
    site = Changing(node(cell(0, range(8), range(8, 16))))
    claim = site.build(ask(4, specs=specs))
    site.describe(with_units(site.spec, name, units))
    for vcpus in (4, 3):
        assert site.decide(ask(vcpus, 64, specs), **staying(claim)).resources[name] == vcpus
    assert f"does not give out 6 {name}" in site.refusal(ask(6, specs=specs), **staying(claim))
    assert f"does not give out 4 {name}" in site.refusal(ask(4, specs=specs))


@pytest.mark.parametrize("units", UNITS)
def test_so_it_does_on_a_device_and_parts_cannot_add_up_to_more(units):
    site = Changing(node(card(VGPU=16)))
    claim = site.build(ask(VGPU=4))
    site.describe(node(card(VGPU=Inventory(16, **units))))
    assert site.decide(ask(VGPU=4), **staying(claim)).devices == claim.devices

    def in_two(amount):
        return ask(specs={"resources1:VGPU": amount, "resources2:VGPU": amount, "group_policy": "none"})

    assert site.decide(in_two(2), **staying(claim)).resources["VGPU"] == 4
    assert "does not give out 3 VGPU" in site.refusal(in_two(3), **staying(claim))


def test_idle_threads_are_kept_too():
    isolated = ask(2, specs=PINNED | {"hw:cpu_thread_policy": "isolate"})
    site = Changing(node(cell(0, [], range(4), cores=((0, 1), (2, 3)))))
    claim = site.build(isolated)
    site.describe(with_units(site.spec, "PCPU", {"max_unit": 2}))
    assert site.decide(isolated, **staying(claim)).resources["PCPU"] == 4


def test_a_copy_of_a_disk_is_a_new_amount():
    site = Changing(replace(node(), inventories={"DISK_GB": Inventory(100)}))
    disk = {"resources": {"DISK_GB": 20}}
    claim = site.build(disk)
    site.describe(with_units(site.spec, "DISK_GB", {"max_unit": 10}))
    assert site.decide(disk, **staying(claim))
    assert "does not give out 20" in site.refusal(disk, instances=[claim.instance], move={"copy_of": claim.id})
