"""The operators of extra specs, such as `>= 4`, `<in> avx2` and `<or> a <or> b`."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache

from roost.common.errors import InvalidInput, quoted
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
_FORM = re.compile(rf"(<[A-Za-z_-]+>|{'|'.join([*_OF_TEXT, *_OF_NUMBERS])})(.*)", re.DOTALL)


@lru_cache(maxsize=1024)
def parse_test(key: str, text: str) -> Test:
    """What a value must be to satisfy an extra spec. With no operator, it must be that very text."""
    form = _FORM.fullmatch(text)
    if form is None:
        return lambda value: value == text
    sign, words = form[1], form[2].split()

    def malformed(problem: str) -> InvalidInput:
        return InvalidInput(f"the extra spec {quoted(key)} is {quoted(text)}, but {problem}")

    if sign not in ("<or>", "<all-in>", *_OF_TEXT, *_OF_NUMBERS):
        raise malformed(f"{quoted(sign)} is no operator: use <in>, <all-in> or <or>")
    if not words:
        raise malformed(f"{sign} needs a value after it")
    if sign == "<all-in>":
        return lambda value: all(word in value for word in words)
    if sign == "<or>":
        if set(words[1::2]) - {"<or>"} or "<or>" in words[::2]:
            raise malformed("<or> must stand before each choice, and a choice is one word")
        return frozenset(words[::2]).__contains__
    if sign in _OF_TEXT:
        return lambda value: _OF_TEXT[sign](value, words[0])
    if (bound := number_in(words[0])) is None:
        raise malformed(f"{sign} compares numbers; the operators for text are s==, s!= and <in>")
    return lambda value: (number := number_in(value)) is not None and _OF_NUMBERS[sign](number, bound)
