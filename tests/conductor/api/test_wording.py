"""What users are told when a field has the wrong type or size."""

import pytest

from roost.common import wire
from roost.common.errors import InvalidInput
from roost.common.instances import Build


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"count": 0}, "expected a whole number of at least 1 at `count`"),
        ({"count": 1.5}, "expected a whole number, got a number at `count`"),
        ({"zone": []}, "expected text or null, got a list at `zone`"),
        ({"name": "x" * 256}, "expected text with a length of at most 255 at `name`"),
        ({"name": "a/b"}, "expected printable text with no slash at `name`"),
        ({"kind": "`int` > 1"}, "invalid enum value '`int` > 1' at `kind`"),
    ],
)
def test_a_complaint_is_in_plain_words(fields, said):
    with pytest.raises(InvalidInput) as refusal:
        wire.parse({"name": "v", **fields}, Build, "the request")
    assert refusal.value.message == f"the request: {said}"
