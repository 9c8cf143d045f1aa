"""Each fuzz target takes its seeds, and refuses the inputs that once broke it. This needs no fuzzer."""

import pytest

from roost.common.errors import InvalidInput
from tests.fuzz.targets import TARGETS

FINDINGS = [
    ("fleets", b"nodes: [{name: !!bool tru}]", "does not suit its tag bool"),
    ("fleets", b"nodes: [{name: !!float , count: 1}]", "does not suit its tag float"),
    ("traces", b"at,lifetime,VCPU,h\x7f:numa_nodes\n0,10,3,1\n", "expected printable text"),
]


@pytest.mark.parametrize(("name", "seed"), [(name, seed) for name in TARGETS for seed in TARGETS[name].seeds])
def test_a_seed_gives_a_sound_result_or_a_clear_error(name, seed):
    TARGETS[name](seed)


@pytest.mark.parametrize(("name", "data", "cause"), FINDINGS)
def test_a_finding_is_refused_by_its_cause(name, data, cause):
    with pytest.raises(InvalidInput, match=cause):
        TARGETS[name].parse(data)
