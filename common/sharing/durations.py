"""Lengths of time, as users write and read them."""

import re

from roost.common.errors import InvalidInput, quoted

_UNITS_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,6})?"
_PART = re.compile(rf"({_NUMBER}) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?) *")


def parse_duration(text: str, what: str) -> float:
    """Seconds, from text such as 90s, 4h or 1d12h. A bare number is seconds."""
    if re.fullmatch(_NUMBER, word := text.strip().lower()):
        return float(word)
    if not word or _PART.sub("", word):
        raise InvalidInput(f"{what} must be a length of time such as 90s, 30m, 4h or 1d12h, not {quoted(text)}")
    return sum(float(number) * _UNITS_S[unit[0]] for number, unit in _PART.findall(word))


def duration_text(seconds: float) -> str:
    parts = []
    for unit, size in _UNITS_S.items():
        count, seconds = divmod(seconds, size) if size > 1 else (round(seconds, 3), 0)
        parts += [f"{count:g}{unit}"] if count else []
    return "".join(parts) or "0s"
