"""Each instance's history: one event for each change of state, power state or reason, kept in a bounded table.

Events are written in the transaction that makes the change, so the history has no gaps. They outlive the instance.
Where the shape and the reason of an event are large, they are a row of `event_details`, which a batch's events share.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict, replace

from roost.common.chunks import chunks
from roost.common.claims import Power
from roost.common.db.engine import DOCUMENT, TABLE_OPTIONS, Database
from roost.common.instances import InstanceState, Operation
from roost.common.logs import events as log_lines
from roost.common.names import random_id
from roost.common.requests import Explanation, Properties
from roost.common.wire import Value, View
from roost.conductor.state.instance import Instance, pool_of
from roost.conductor.state.shared_parts import SHOWN
from roost.conductor.state.view import view_of

LOG = logging.getLogger("roost.conductor.events")  # the name that operators filter on: see docs/operations.md

MAX_EVENTS = 1_000_000
_TRIM_EVERY = 1000
_READ_AT_ONCE = 100
_MAX_LOGGED_REASON = 2000

METADATA = sa.MetaData()
EVENTS = sa.Table(
    "instance_events",
    METADATA,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
    sa.Column("instance", sa.String(36), nullable=False),
    sa.Column("project", sa.String(255), nullable=False),
    sa.Column("name", sa.String(255), nullable=False),
    sa.Column("body", DOCUMENT, nullable=False),
    sa.Column("details", sa.String(36)),
    sa.Index("instance_events_instance", "instance"),
    sa.Index("instance_events_name", "name"),
    **TABLE_OPTIONS,
)
DETAILS = sa.Table(
    "event_details",
    METADATA,
    sa.Column("id", sa.String(36), primary_key=True),
    sa.Column("last_event", sa.BigInteger(), nullable=False),
    sa.Column("body", DOCUMENT, nullable=False),
    sa.Index("event_details_last_event", "last_event"),
    **TABLE_OPTIONS,
)
_NEWEST = sa.select(sa.func.max(EVENTS.c.id))

Change = tuple[Instance | None, Instance | None]


class Event(View, frozen=True):
    id: int
    """Rises with each event. It is 0 in a notification."""
    at: float
    what: str
    """`requested`, `deleted`, or the state that the instance entered."""
    instance: str
    name: str
    project: str
    request_id: str
    claim: str | None
    node: str | None
    reason: str | None
    resources: dict[str, int]
    """With `extra_specs`: what was asked for, in a `requested` event and after a resize. Otherwise empty."""
    extra_specs: Properties
    operation: Operation
    """The operation in progress, or else the last one."""
    user: str = ""
    """Who asked for that operation."""
    explanation: Explanation | None = None
    """In the event of a refusal, why no node could take the instance."""


class _Details(Value, frozen=True):
    reason: str | None
    resources: dict[str, int]
    extra_specs: Properties
    explanation: Explanation | None = None


class History:
    """`listeners` are called with events after the commit, and must not block."""

    def __init__(self, database: Database, max_events: int) -> None:
        self._database = database
        self._max_events = max_events
        self._since_trim = 0
        self.listeners: list[Callable[[Sequence[Event]], None]] = [_log]

    def record(self, db: sa.Connection, pieces: Iterable[Sequence[Change]], now: float) -> list[Event]:
        """Write events in the caller's transaction. Pass the result to `announce` after the commit."""
        events, details = [], list[tuple[str, _Details]]()
        for changes in pieces:
            rows = []
            for old, new in changes:
                if (instance := new or old) and (event := _event(instance, old, new, now)):
                    events.append(event)
                    rows.append(_row(event, None) if SHOWN.isdisjoint(instance.shared) else _short_row(event, details))
            if rows:
                db.execute(EVENTS.insert(), rows)
        for key, each in details:
            body = msgspec.json.encode(each).decode()
            db.execute(DETAILS.insert(), {"id": key, "last_event": db.scalar(_NEWEST), "body": body})
        self._since_trim += len(events)
        if self._since_trim >= min(_TRIM_EVERY, self._max_events):
            self._since_trim = 0
            last_trimmed = db.execute(_NEWEST).scalar_one() - self._max_events
            if last_trimmed > 0:
                db.execute(EVENTS.delete().where(EVENTS.c.id <= last_trimmed))
                db.execute(DETAILS.delete().where(DETAILS.c.last_event <= last_trimmed))
        return events

    def announce(self, events: Sequence[Event]) -> None:
        for listener in self.listeners if events else ():
            listener(events)

    def of(self, name_or_id: str, project: str | None, limit: int) -> Iterator[Event] | None:
        """The last events of the newest instance that has or had this name or id. None if there is no such instance."""
        for column in (EVENTS.c.instance, EVENTS.c.name):
            for newest in self._find(project, column == name_or_id, EVENTS.c.id.desc(), 1):
                own = EVENTS.c.instance == newest.instance
                return self._read(self._find(project, own, EVENTS.c.id.desc(), limit)[::-1])
        return None

    def page(self, project: str | None, marker: int, limit: int) -> Iterator[Event]:
        return self._read(self._find(project, EVENTS.c.id > marker, EVENTS.c.id.asc(), limit))

    def names_of(self, instances: Sequence[str]) -> dict[str, str]:
        """By id, also of instances that have been deleted."""
        query = sa.select(EVENTS.c.instance, EVENTS.c.name).distinct()
        with self._database.reading() as db:
            rows = (row for some in chunks(instances) for row in db.execute(query.where(EVENTS.c.instance.in_(some))))
            return {row.instance: row.name for row in rows}

    def _find(
        self, project: str | None, where: sa.ColumnElement[bool], order: sa.ColumnElement[int], limit: int
    ) -> Sequence[Any]:
        query = sa.select(EVENTS.c.id, EVENTS.c.instance).where(where).order_by(order).limit(limit)
        with self._database.reading() as db:
            return db.execute(query if project is None else query.where(EVENTS.c.project == project)).all()

    def _read(self, found: Sequence[Any]) -> Iterator[Event]:
        """Oldest first, and a few at a time, since each can be large."""
        for some in chunks([row.id for row in found], _READ_AT_ONCE):
            query = sa.select(EVENTS.c.id, EVENTS.c.body, EVENTS.c.details).where(EVENTS.c.id.in_(some))
            with self._database.reading(snapshot=True) as db:
                rows = db.execute(query.order_by(EVENTS.c.id)).all()
                keys = sorted({row.details for row in rows if row.details})
                stored = db.execute(DETAILS.select().where(DETAILS.c.id.in_(keys))) if keys else ()
                details = {row.id: asdict(msgspec.json.decode(row.body, type=_Details)) for row in stored}
            for key, body, shared in rows:
                yield replace(msgspec.json.decode(body, type=Event), id=key, **details.get(shared, {}))


def _event(instance: Instance, old: Instance | None, new: Instance | None, now: float) -> Event | None:
    if old and old.tombstoned:
        return None
    new = None if instance.tombstoned else new
    remark = _remark(old, new) if old and new else None
    if old and new and not remark and _shown(old) == _shown(new):
        return None
    view = view_of(instance)
    what = "deleted" if new is None else "requested" if old is None else str(view.state)
    failure = new.failures[-1].reason if old and new and len(new.failures) > len(old.failures) else None
    asked = instance.placing if old is None or old.placing != instance.placing else None
    return Event(
        0,
        now,
        what,
        view.id,
        view.name,
        view.project,
        view.request_id,
        view.claim,
        view.node,
        "; ".join(filter(None, (failure or view.reason, remark))) or None,
        asked.resources if asked else {},
        asked.extra_specs if asked else {},
        view.operation,
        instance.user if instance.actor is None else instance.actor,
        new.explanation if new and new.failed and not (old and old.failed) else None,
    )


def _shown(instance: Instance) -> tuple[object, ...]:
    return instance.shown_state, instance.shown_reason, instance.power


def _remark(old: Instance, new: Instance) -> str | None:
    """What the owner should know that the instance does not show."""
    if old.notice and not new.notice and new.state is not InstanceState.DELETING:
        return "its eviction was called off"
    if old.immovable != new.immovable:
        return f"it is marked as {'immovable' if new.immovable else 'movable'}"
    if old.power is Power.RUNNING and new.state is InstanceState.STARTING and new.ending.host_rebooted:
        return "its host has rebooted"
    if new.home is None or (old.home and (old.home.claim, old.home.node) == (new.home.claim, new.home.node)):
        return None
    if old.following:
        return f"it follows its guest, which is on {new.home.node_name}"
    if old.home and new.operation is Operation.EVACUATE and not pool_of(old.home):
        return f"its disk stayed on {old.home.node_name}, so it starts afresh from its image"
    if old.home and old.move and old.move.recreate and not pool_of(old.home):
        return "it was recreated, so it starts afresh from its image"
    return None


def _log(events: Sequence[Event]) -> None:
    log_lines(LOG, ((each.what, _logged_fields(each)) for each in events))


def _logged_fields(event: Event) -> dict[str, object]:
    return {
        "request": event.request_id,
        "instance": event.instance,
        "name": event.name,
        "claim": event.claim,
        "node": event.node,
        "operation": event.operation,
        "project": event.project,
        "user": event.user,
        "reason": event.reason and event.reason[:_MAX_LOGGED_REASON],
    }


def _row(event: Event, details: str | None) -> dict[str, str | None]:
    body = msgspec.json.encode(event).decode()
    return {"instance": event.instance, "project": event.project, "name": event.name, "body": body, "details": details}


def _short_row(event: Event, details: list[tuple[str, _Details]]) -> dict[str, str | None]:
    """The row of an event without its details, which are added to `details` unless they are there."""
    own = _Details(event.reason, event.resources, event.extra_specs, event.explanation)
    if not (own.reason or own.resources or own.extra_specs or own.explanation):
        return _row(event, None)
    if not (key := next((key for key, each in reversed(details) if each == own), None)):
        details.append((key := random_id(), own))
    return _row(replace(event, reason=None, resources={}, extra_specs={}, explanation=None), key)
