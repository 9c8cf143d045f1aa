"""One line of the check."""

from typing import NamedTuple


class CheckResult(NamedTuple):
    check: str
    result: str
    """`ok`, `warning` or `failed`."""
    detail: str
    advice: str = ""
