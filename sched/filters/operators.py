"""The operators of extra specs, such as `>= 4`, `<in> avx2` and `<or> a <or> b`. Parsing a shape checks their form."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache

from roost.sched.filters.metadata import number_in

Test = Callable[[str], bool]

_OF_NUMBERS = {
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


@lru_cache(maxsize=1024)
def parse_test(text: str) -> Test:
    """What a value must be to satisfy an extra spec. With no operator, it must be that very text."""
    form = _FORM.fullmatch(text)
    if form is None:
        return lambda value: value == text
    sign, words = form[1], form[2].split()
    if sign == "<all-in>":
        return lambda value: all(word in value for word in words)
    if sign == "<or>":
        return frozenset(words[::2]).__contains__
    if sign == "<range-in>":
        above = parse_test((">=" if words[0] == "[" else ">") + words[1])
        below = parse_test(("<=" if words[3] == "]" else "<") + words[2])
        return lambda value: above(value) and below(value)
    if sign in _OF_TEXT:
        return lambda value: _OF_TEXT[sign](value, words[0])
    bound = float(words[0])
    return lambda value: (number := number_in(value)) is not None and _OF_NUMBERS[sign](number, bound)
