import pytest

from roost.common.errors import InvalidInput
from roost.common.sharing.durations import duration_text, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds", "shown"),
    [
        ("90", 90, "1m30s"),
        ("4h", 14400, "4h"),
        (" 1D 12h", 129600, "1d12h"),
        ("1.5 hours", 5400, "1h30m"),
        ("0.5s", 0.5, "0.5s"),
    ],
)
def test_a_length_of_time_is_read_and_shown(text, seconds, shown):
    assert (parse_duration(text, "it"), duration_text(seconds)) == (seconds, shown)


@pytest.mark.parametrize("text", ["", "h", "-4h", "4x", "1:30", "4h30", "1 month", "5ms", "nan", "1e9"])
def test_anything_else_is_refused(text):
    with pytest.raises(InvalidInput, match="--time-limit must be a length of time"):
        parse_duration(text, "--time-limit")
