"""A guest floats only over the shared CPUs that its claim notes."""

from xml.etree.ElementTree import fromstring

import pytest

from roost.agent.drivers.base import DriverError
from roost.agent.drivers.libvirt.domain import HostSettings, new_domain
from roost.common.claims import CellClaim, Claim, HardwareNote
from tests.rig.ledger import new_id

HOST = HostSettings("disk", {0: [0, 1, 2, 3], 1: [4, 5]}, "", "")


def cpu_sets(note, *cells):
    claim = Claim(new_id(), new_id(), "A", {"A": {"VCPU": 1, "MEMORY_MB": 64}}, cells=cells, hardware=note)
    return {each.get("cpuset") for each in fromstring(new_domain(claim, "v", "kvm", HOST)).iterfind(".//*[@cpuset]")}


def test_a_vm_keeps_off_the_rest_of_the_shared_set():
    note = HardwareNote(shared_cpus=((0, 1), (5, 9)))
    assert cpu_sets(note) == {"0,1,5"}
    assert cpu_sets(note, CellClaim(0, 64, (0,))) == {"0,1"}
    assert cpu_sets(None) == {"0,1,2,3,4,5"}


def test_a_vm_is_not_made_on_other_cpus_if_its_own_are_no_longer_shared():
    with pytest.raises(DriverError, match="no longer shared"):
        cpu_sets(HardwareNote(shared_cpus=((8, 9),)))
