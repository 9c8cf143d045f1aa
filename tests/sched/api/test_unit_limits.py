import uuid

import pytest

from tests.rig.placement import written


@pytest.mark.parametrize("units", [{"max_unit": 2}, {"min_unit": 8}, {"step_size": 5}])
def test_an_allocation_outlasts_a_change_of_units(view, units):
    host = view.provider("host", {"VCPU": 16, "MEMORY_MB": 64})
    first = view.allocate({host: {"VCPU": 4}})
    view.set(host, "inventories", {"VCPU": {"total": 16, **units}, "MEMORY_MB": {"total": 64}})

    view.allocate({host: {"VCPU": 4, "MEMORY_MB": 8}}, first, generation=1)
    assert view.try_allocate({host: {"VCPU": 6}}, first, generation=2).status_code == 409
    assert view.try_allocate({host: {"VCPU": 4}}).status_code == 409

    second, same = str(uuid.uuid4()), {host: {"VCPU": 4}}
    doubled = {first: written(same, generation=2), second: written(same)}
    assert view.call("POST", "/allocations", doubled).status_code == 409
    view.do("POST", "/allocations", {first: written({}, generation=2), second: written(same)})
    view.allocate({host: {"VCPU": 3}}, second, generation=1)
    assert view.used(host) == {"VCPU": 3}
