"""Many events in one write give the lines that one call for each would."""

import io
import logging

import pytest

from roost.common.logs import PlainFormatter, event, events

EVENTS = [("reserved", {"node": "a", "claim": ""}), ("released", {"node": "two\nlines 100%s", "count": 0})]
LINES = 'INFO reserved node=a\nINFO released node="two\\nlines 100%s" count=0\n'


class Stream(io.StringIO):
    writes = 0

    def write(self, text):
        self.writes += 1
        return super().write(text)


def log_to(*formatters, rate_limit=None):
    log, streams = logging.Logger("child"), [Stream() for _ in formatters]
    log.parent = logging.Logger("parent")
    for stream, formatter in zip(streams, formatters, strict=True):
        handler = logging.StreamHandler(stream)
        handler.setFormatter(formatter("%(levelname)s %(message)s"))
        handler.filters = [rate_limit] if rate_limit else []
        log.parent.addHandler(handler)
    return log, *streams


def test_a_plain_log_gets_them_in_one_write():
    (log, together), (other, apart) = log_to(PlainFormatter), log_to(PlainFormatter)
    events(log, EVENTS)
    events(log, [])
    for what, fields in EVENTS:
        event(other, what, **fields)
    assert (together.getvalue(), apart.getvalue(), together.writes) == (LINES, LINES, 1)


@pytest.mark.parametrize("formatters", [[logging.Formatter], [PlainFormatter, logging.Formatter]])
def test_any_other_destination_gets_a_record_for_each(formatters):
    log, *streams = log_to(*formatters)
    events(log, EVENTS)
    assert {(stream.getvalue(), stream.writes) for stream in streams} == {(LINES, 2)}


def test_a_filter_sees_each_event_with_its_fields():
    log, stream = log_to(PlainFormatter, rate_limit=lambda record: record.extra == {"node": "a"})
    events(log, EVENTS)
    assert stream.getvalue() == "INFO reserved node=a\n"
