"""A trace cannot ask for what no cloud would be given."""

import pytest

from roost.cli.replay.trace import read_trace
from roost.common.errors import InvalidInput


@pytest.mark.parametrize(("key", "value"), [("h\x7f:numa_nodes", "1"), ("my:note", "x" * 256)])
def test_an_extra_spec_that_the_api_would_refuse_is_refused(tmp_path, key, value):
    (tmp_path / "trace.csv").write_text(f"at,lifetime,VCPU,{key}\n0,1,1,{value}\n")
    with pytest.raises(InvalidInput, match="line 2: the extra specs: expected"):
        read_trace(tmp_path / "trace.csv")
