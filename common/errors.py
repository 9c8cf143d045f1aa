"""Every error that Roost shows to a caller.

They live in one module because oslo.messaging rebuilds a remote error only if its module is listed in
`allowed_remote_exmods`. Show users `message`: `str()` of a rebuilt error has a trace appended.
"""

import difflib
import itertools
from collections.abc import Iterable
from typing import Any, ClassVar

_MAX_CANDIDATES = 1000
_MAX_PAIRS = 1_000_000
"""The most pairs of characters that `did_you_mean` compares, because it may run on the scheduler's loop."""


class RoostError(Exception):
    """A failure with a message for people, and plain JSON in `kwargs` for programs."""

    code: ClassVar[str] = "failed"
    status: ClassVar[int] = 500

    def __init__(self, message: str, **kwargs: Any) -> None:
        super().__init__(message)
        self.message = message
        self.kwargs = kwargs


class InvalidInput(RoostError):
    """The request, file or option is malformed. Nothing was changed."""

    code = "invalid_input"
    status = 400


class TooLarge(InvalidInput):
    """The input exceeds a documented limit."""

    code = "too_large"
    status = 413


class NotAuthenticated(RoostError):
    code = "not_authenticated"
    status = 401


class Forbidden(RoostError):
    code = "forbidden"
    status = 403


class NotFound(RoostError):
    code = "not_found"
    status = 404


class Conflict(RoostError):
    """The request is well formed, but the present state does not allow it."""

    code = "conflict"
    status = 409


class NoValidHost(RoostError):
    """No node can take the request."""

    code = "no_valid_host"
    status = 409

    @property
    def explanation(self) -> dict[str, Any]:
        """An `Explanation`, as plain JSON."""
        return dict(self.kwargs.get("explanation", {}))


class OverQuota(RoostError):
    """The project may not have that much. If an amount is the cause, `kwargs` has `resource`, `limit` and `used`."""

    code = "over_quota"
    status = 409


class Waiting(RoostError):
    """The request is in the queue. Nothing is reserved yet."""

    code = "waiting"
    status = 409


class PluginFailed(RoostError):
    """A filter, weigher or resource plug-in raised. Only the current request fails."""

    code = "plugin_failed"


class Unavailable(RoostError):
    """A service did not answer. The request may or may not have taken effect, and is safe to repeat."""

    code = "unavailable"
    status = 503


class Busy(Unavailable):
    """The service turned the request away for now, without acting on it."""

    code = "busy"


def by_code(code: str) -> type[RoostError]:
    """The class that has this `code`."""
    classes = [RoostError]
    for known in classes:
        if known.code == code:
            return known
        classes.extend(known.__subclasses__())
    return RoostError


def quoted(value: object, limit: int = 80) -> str:
    """A user's value made safe for a message: escaped and truncated."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A message suffix that suggests the closest known word, or "". Only the start of a long list is searched."""
    word, by_case, pairs = word[:255].lower(), {}, 0
    for name in itertools.islice(known, _MAX_CANDIDATES):
        if (pairs := pairs + len(word) * len(name)) > _MAX_PAIRS:
            break
        by_case[name.lower()] = name
    close = difflib.get_close_matches(word, by_case, n=1, cutoff=0.7)
    return f"; did you mean {by_case[close[0]]}?" if close else ""
