"""Log lines: one for each event, with users' text escaped, and one for each outage."""

import json
import logging
import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

_BARE = re.compile(r"[\w.:/@+,-]+")
_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^\s]*@")


def event(log: logging.Logger, what: str, level: int = logging.INFO, /, **fields: object) -> None:
    """Log `what key=value ...`. Empty fields are left out, and JSON logs also get them as data."""
    if log.isEnabledFor(level):
        shown = {key: value for key, value in fields.items() if value not in (None, "")}
        log.log(level, "%s", _line(what, shown), extra={"extra": shown})


def events(log: logging.Logger, each: Iterable[tuple[str, Mapping[str, object]]]) -> None:
    """As `event` for each, at INFO. A plain log gets them in one write, so the caller gives up the GIL only once."""
    if not log.isEnabledFor(logging.INFO):
        return
    if not _is_plain(log):
        for what, fields in each:
            event(log, what, **fields)
    elif lines := [_line(what, fields) for what, fields in each]:
        log.info("", extra={"lines": lines})


class PlainFormatter(logging.Formatter):
    """For a format that ends with the message. It gives each of the lines from `events` the same beginning."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return text + f"\n{text}".join(record.lines) if hasattr(record, "lines") else text


def _line(what: str, fields: Mapping[str, object]) -> str:
    return " ".join([what, *[f"{key}={escaped(value)}" for key, value in fields.items() if value not in (None, "")]])


def _is_plain(log: logging.Logger) -> bool:
    """The journal, syslog, JSON and a rate limit all need one record for each event."""
    return not log.filters and all(
        isinstance(each, logging.StreamHandler) and isinstance(each.formatter, PlainFormatter) and not each.filters
        for each in _handlers_of(log)
    )


def _handlers_of(log: logging.Logger) -> Iterator[logging.Handler]:
    yield from log.handlers
    if log.propagate and log.parent:
        yield from _handlers_of(log.parent)


def escaped(value: object) -> str:
    text = str(value)
    return text if _BARE.fullmatch(text) else json.dumps(text)


def without_passwords(text: object) -> str:
    """The text on one line, with the passwords in URLs masked."""
    return _PASSWORD.sub(r"\1***@", " ".join(str(text).split()))


class Clock(Protocol):
    """The `time` module, or a simulation of it."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


class Outage:
    """A fault that may repeat. Its start is logged once, and its end once, with a count."""

    def __init__(self, log: logging.Logger, subject: str, clock: Clock = time) -> None:
        self._clock = clock
        self._log = log
        self._subject = subject
        self._lock = threading.Lock()
        self._count = 0
        self.cause: str | None = None
        self.since: float | None = None
        self.last: tuple[float, float] | None = None
        """The start and end of the last outage that has ended."""
        self.confirmed_at: float | None = None
        """When the subject was last proved to work. None if nothing probes it."""
        self.recovering = False
        """Something has got through since the last failure, though not enough to end the outage."""

    def failed(self, cause: object) -> None:
        with self._lock:
            self._count += 1
            self.recovering = False
            self.cause = without_passwords(cause)
            if self._count == 1:
                self.since = self.confirmed_at or self._clock.time()
                event(self._log, f"{self._subject} is unavailable; retrying", logging.ERROR, cause=self.cause)

    def confirmed(self) -> None:
        """Like `ended`, for a subject that is probed. A probe takes time to fail, so the next outage dates from now."""
        self.confirmed_at = self._clock.time()
        self.ended()

    def ended(self) -> None:
        if not self._count:
            return
        with self._lock:
            if self.since is not None:
                self.last = (self.since, self._clock.time())
                event(self._log, f"{self._subject} is available again", failures=self._count)
            self._count, self.cause, self.since = 0, None, None
