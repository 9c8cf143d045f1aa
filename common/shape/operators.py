"""The operators of extra specs that filters match: `>= 4`, `<in> avx2`, `<or> a <or> b` and so on."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache

from roost.common.shape.values import bad_value, number_in

Test = Callable[[str], bool]

_SCOPES = ("capabilities", "aggregate_instance_extra_specs")
_OF_NUMBERS: dict[str, Callable[[float, float], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    "=": operator.ge,
    ">": operator.gt,
    "<": operator.lt,
}
_OF_TEXT: dict[str, Callable[[str, str], bool]] = {
    "s==": operator.eq,
    "s!=": operator.ne,
    "s<=": operator.le,
    "s>=": operator.ge,
    "s<": operator.lt,
    "s>": operator.gt,
    "<in>": operator.contains,
}
_FORM = re.compile(rf"(<all-in>|<or>|<range-in>|{'|'.join([*_OF_TEXT, *_OF_NUMBERS])})(.*)", re.DOTALL)


def check_operator(key: str, text: str) -> None:
    """Validate an extra spec's operator if a filter may match it: the key is unscoped, or in a filter's scope."""
    scope, colon, _ = key.partition(":")
    if not colon or scope in _SCOPES:
        parse_test(key, text)


@lru_cache(maxsize=1024)
def parse_test(key: str, text: str) -> Test:
    """A predicate for the values that satisfy an extra spec. With no operator, the value must equal the text."""
    if not (match := _FORM.fullmatch(text)):
        return lambda value: value == text
    sign, words = match[1], match[2].split()
    if sign == "<or>":
        test, form = _one_of(words), "<or> A <or> B"
    elif sign == "<range-in>":
        test, form = _in_range(words), "<range-in> [ LOW HIGH ]"
    elif sign in _OF_NUMBERS:
        test, form = _of_number(sign, words), f"{sign} NUMBER"
    else:
        test, form = _of_text(sign, words), f"{sign} TEXT"
    if test is None:
        raise bad_value(key, text, f"of the form `{form}`")
    return test


def _one_of(words: list[str]) -> Test | None:
    valid = len(words) % 2 == 1 and set(words[1::2]) <= {"<or>"} and "<or>" not in words[::2]
    return frozenset(words[::2]).__contains__ if valid else None


def _in_range(words: list[str]) -> Test | None:
    if len(words) != 4 or words[0] not in ("[", "(") or words[3] not in ("]", ")"):
        return None
    above = _of_number(">=" if words[0] == "[" else ">", words[1:2])
    below = _of_number("<=" if words[3] == "]" else "<", words[2:3])
    if above is None or below is None or float(words[1]) > float(words[2]):
        return None
    return lambda value: above(value) and below(value)


def _of_number(sign: str, words: list[str]) -> Test | None:
    if len(words) != 1 or (bound := number_in(words[0])) is None:
        return None
    return lambda value: (number := number_in(value)) is not None and _OF_NUMBERS[sign](number, bound)


def _of_text(sign: str, words: list[str]) -> Test | None:
    if not words or _FORM.fullmatch(words[0]):
        return None
    if sign == "<all-in>":
        return lambda value: all(word in value for word in words)
    return lambda value: _OF_TEXT[sign](value, words[0])
