"""Checks the operators in extra specs that filters match against capabilities and aggregate metadata."""

import math
import re

from roost.common.shape.values import bad_value

_SCOPES = ("capabilities", "aggregate_instance_extra_specs")
_OPERATOR = re.compile(r"(<all-in>|<in>|<or>|<range-in>|s[=!<>]=|s[<>]|[=!<>]=|[=<>])\s*(.*)", re.DOTALL)


def check_operator(key: str, text: str) -> None:
    """A value that does not begin with an operator is plain text, and is always well formed."""
    scope, colon, _ = key.partition(":")
    if (colon and scope not in _SCOPES) or not (match := _OPERATOR.fullmatch(text)):
        return
    operator, words = match[1], match[2].split()
    if operator == "<or>":
        valid = len(words) % 2 == 1 and set(words[1::2]) <= {"<or>"} and "<or>" not in words[::2]
        form = "<or> A <or> B"
    elif operator == "<range-in>":
        valid = len(words) == 4 and words[0] in ("[", "(") and words[3] in ("]", ")") and _ascending(words[1:3])
        form = "<range-in> [ LOW HIGH ]"
    elif operator in ("<in>", "<all-in>") or operator.startswith("s"):
        valid, form = bool(words) and not any(map(_OPERATOR.fullmatch, words[:1])), f"{operator} TEXT"
    else:
        valid, form = len(words) == 1 and _ascending(words), f"{operator} NUMBER"
    if not valid:
        raise bad_value(key, text, f"of the form `{form}`")


def _ascending(words: list[str]) -> bool:
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        return False
    return all(map(math.isfinite, numbers)) and numbers == sorted(numbers)
