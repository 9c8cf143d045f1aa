"""Reads and writes the conductor's instances.

`due_at` is when any conductor may resume an instance's unfinished work. This lease only avoids duplicate effort.
Correctness comes from compare-and-swap: each write names the whole record that it replaces, since a restored database
counts through the same versions again.

Work for a silent agent has no `due_at`. It has `awaited_node` instead, and the mark that the node had at the time.

Methods that can return many unrelated instances return outlines (see `shared_parts`), which `filled` makes whole.
"""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from roost.common.chunks import chunks
from roost.common.db.engine import Database, Upsert
from roost.common.errors import Conflict, quoted
from roost.common.guests import GuestConfig
from roost.common.instances import InstanceState
from roost.common.sharing.quotas import ProjectUsage
from roost.conductor.state import guest_configs, shared_parts, usage
from roost.conductor.state.events import MAX_EVENTS, Event, History
from roost.conductor.state.instance import Instance
from roost.conductor.state.instance_rows import (
    INSTANCES,
    LEASE_S,
    PARKED,
    TOMBSTONED,
    decode,
    encode,
    first_version,
    next_version,
    row_of,
)
from roost.conductor.state.pacing import Pacer
from roost.conductor.state.shared_parts import NewParts, outline_of
from roost.conductor.state.unknown_fields import keeping_unknown

T = TypeVar("T")

MAX_PART_BYTES = 16 * 1024 * 1024
"""How much of instances' large fields `filled` holds at a time."""

_UPSERT = Upsert(INSTANCES)
_BODIES = sa.select(INSTANCES.c.body)
_KEYS: sa.BindParameter[Sequence[str]] = sa.bindparam("keys", expanding=True)
_BY_ID, _BY_NAME, _BY_BATCH = (_BODIES.where(INSTANCES.c[name].in_(_KEYS)) for name in ("id", "name", "batch"))
_BY_NODE = _BODIES.where(INSTANCES.c.node.in_(_KEYS) | INSTANCES.c.former_node.in_(_KEYS))
_LOCK = (
    sa.select(INSTANCES.c.id, INSTANCES.c.body)
    .where(INSTANCES.c.id.in_(_KEYS))
    .order_by(INSTANCES.c.id)
    .with_for_update()
)
_LEASE_TOO_LONG = (INSTANCES.c.due_at > sa.bindparam("too_late")) & (INSTANCES.c.due_at < PARKED)
_IS_DUE = (INSTANCES.c.due_at <= sa.bindparam("until")) | _LEASE_TOO_LONG
_DUE = (
    _BODIES.where(INSTANCES.c.project == sa.bindparam("project"), _IS_DUE)
    .order_by(INSTANCES.c.due_at)
    .limit(sa.bindparam("limit"))
)
_DUE_PROJECTS = (
    sa.select(INSTANCES.c.project)
    .where(_IS_DUE)
    .group_by(INSTANCES.c.project)
    .order_by(sa.func.min(INSTANCES.c.due_at))
)
_SET_ASIDE = (
    INSTANCES.update()
    .where(INSTANCES.c.id == sa.bindparam("key"), INSTANCES.c.version == sa.bindparam("read_version"))
    .values(due_at=None)
)
_AWAITED = (
    sa.select(INSTANCES.c.awaited_node, INSTANCES.c.awaited_mark)
    .where(INSTANCES.c.awaited_node.is_not(None))
    .distinct()
)
_COUNT_PARKED = sa.select(sa.func.count()).where(INSTANCES.c.due_at >= PARKED)
_SHORT_ID = 8

Swap = tuple[Instance, Instance | None]
"""An instance as it was read, and what is to replace it."""


class Wait(NamedTuple):
    """An instance whose next step waits for a silent agent's node, for as long as the node has this mark."""

    instance: Instance
    node: str
    mark: str


class InstanceStore:
    def __init__(
        self, database: Database, clock: Callable[[], float], max_events: int = MAX_EVENTS, pacer: Pacer | None = None
    ) -> None:
        self._database = database
        self.clock = clock
        self._pacer = pacer or Pacer(sleep=lambda seconds: None)
        self.history = History(database, max_events)

    def add(self, instances: Sequence[Instance], config: GuestConfig | None = None) -> list[Instance]:
        """Store all or none, with the config that they share. If some exist, the request is a repeat: return those."""
        now = self.clock()
        parts = NewParts()
        stamped = [parts.name_in(first_version(instance, now)) for instance in instances]
        in_pieces = functools.partial(self._pacer.pieces, project=instances[0].project)

        def write(db: sa.Connection) -> list[Event]:
            for piece in in_pieces(stamped):
                db.execute(INSTANCES.insert(), [row_of(each, encode(each), now) for each in piece])
            parts.write(db, [(None, each) for each in stamped])
            if config:
                guest_configs.insert(db, stamped[0].config, config, len(stamped))
            return self.history.record(db, in_pieces([(None, each) for each in stamped]), now)

        try:
            self.history.announce(self._write_for(instances[0].project, len(instances), write))
        except sa.exc.IntegrityError:
            if earlier := self.get([instance.id for instance in instances]):
                return earlier
            taken = self.named([instance.name for instance in instances], instances[0].project) or instances
            raise Conflict(f"an instance named {quoted(taken[0].name)} exists: choose another name") from None
        return stamped

    def swap(self, swaps: Sequence[Swap], *, all_or_none: bool = False) -> list[Swap]:
        """Compare-and-swap: write each instance that is unchanged since it was read. Returns the swaps as stored."""
        now, parts = self.clock(), NewParts()
        wanted = [(old, new and parts.name_in(next_version(old, new, now), old)) for old, new in swaps]

        def write(db: sa.Connection) -> tuple[list[Swap], list[Event]]:
            ids = sorted(old.id for old, _ in swaps)
            stored = {key: body for keys in chunks(ids) for key, body in db.execute(_LOCK, {"keys": keys}).all()}
            checked = [(old, new, stored[old.id] == encode(old)) for old, new in wanted if old.id in stored]
            # A row with fields of a later release, or without some of this one, differs in its bytes.
            checked = [each for each in checked if each[2] or decode(stored[each[0].id]) == outline_of(each[0])]
            made = [(old, new) for old, new, _ in checked]
            if all_or_none and len(made) < len(swaps):
                return [], []
            in_pieces = functools.partial(self._pacer.pieces, project=swaps[0][0].project)
            for piece in in_pieces(checked):
                rows = {
                    new.id: row_of(
                        new, encode(new) if same else keeping_unknown(encode(new), new, old, stored[old.id]), now
                    )
                    for old, new, same in piece
                    if new
                }
                _UPSERT(db, list(rows.values()))
            parts.write(db, made)
            for keys in chunks([old.id for old, new in made if new is None]):
                db.execute(INSTANCES.delete().where(INSTANCES.c.id.in_(keys)))
            released = (old.config for old, new in made if old.config and not (new and new.config))
            guest_configs.release(db, released)
            usage.record(db, made, now)
            return made, self.history.record(db, in_pieces(made), now)

        made, events = self._write_for(swaps[0][0].project, len(swaps), write) if swaps else ([], [])
        self.history.announce(events)
        return made

    def postpone(self, ids: Sequence[str], seconds: float) -> None:
        def write(db: sa.Connection) -> None:
            for keys in chunks(sorted(ids)):
                unfinished = INSTANCES.update().where(INSTANCES.c.id.in_(keys), INSTANCES.c.due_at < PARKED)
                db.execute(unfinished.values(due_at=self.clock() + seconds))

        if ids:
            self._database.write(write)

    def set_aside(self, waits: Sequence[Wait]) -> None:
        """Hide instances from every sweep, until they are woken or changed."""
        rows = [
            {"key": each.id, "read_version": each.version, "awaited_node": node, "awaited_mark": mark}
            for each, node, mark in sorted(waits, key=lambda wait: wait.instance.id)
        ]
        if rows:
            self._database.write(lambda db: db.execute(_SET_ASIDE, rows))

    def awaited(self) -> list[tuple[str, str]]:
        """Each node that instances wait for, with the mark that it had. A node can be listed with several."""
        with self._database.reading() as db:
            return sorted((node, mark) for node, mark in db.execute(_AWAITED))

    def wake(self, nodes: Sequence[str]) -> None:
        """Make the instances that wait for these nodes due."""

        def write(db: sa.Connection) -> None:
            for keys in chunks(nodes):
                waiting = INSTANCES.update().where(INSTANCES.c.awaited_node.in_(keys))
                db.execute(waiting.values(due_at=self.clock(), awaited_node=None, awaited_mark=None))

        if nodes:
            self._database.write(write)

    def due_projects(self, within_s: float = 0) -> list[str]:
        """The projects that have work due, the longest overdue first."""
        with self._database.reading() as db:
            return list(db.scalars(_DUE_PROJECTS, self._due_times(within_s)))

    def due(self, project: str, limit: int, max_bytes: int, within_s: float = 0) -> list[Instance]:
        """A project's instances whose work is due, with their batches. `max_bytes` bounds their large fields."""
        outlines = self._read(_DUE, project=project, limit=limit, **self._due_times(within_s))
        return self._whole(self._with_batches(outlines[: shared_parts.count_within(outlines, max_bytes)]))

    def parked(self) -> list[Instance]:
        """Outlines."""
        return self._read(_BODIES.where(INSTANCES.c.due_at >= PARKED).order_by(INSTANCES.c.id))

    def count_parked(self) -> int:
        with self._database.reading() as db:
            return db.execute(_COUNT_PARKED).scalar_one()

    def with_batches(self, instances: Sequence[Instance]) -> list[Instance]:
        members = self._with_batches([each for each in instances if each.batch])
        return [*(each for each in instances if not each.batch), *self._whole(members)]

    def get(self, ids: Sequence[str]) -> list[Instance]:
        return self._whole(self.outlines(ids))

    def outlines(self, ids: Sequence[str]) -> list[Instance]:
        return self._where_in(_BY_ID, ids)

    def filled(
        self, outlines: Sequence[Instance], paths: Collection[str] = shared_parts.ALL, *, keep_gone: bool = False
    ) -> Iterator[Instance]:
        """The instances with those of their large fields, read a few at a time.

        One that has gone meanwhile is left out. `keep_gone` gives its outline, since a short page ends a listing.
        """
        while outlines:
            count = shared_parts.count_within(outlines, MAX_PART_BYTES, paths)
            whole = {each.id: each for each in self._whole(outlines[:count], paths)}
            yield from (whole.get(each.id, each) for each in outlines[:count] if keep_gone or each.id in whole)
            outlines = outlines[count:]

    def configs(self, keys: Sequence[str]) -> dict[str, GuestConfig]:
        """By the `config` of instances. That of an instance which has just been deleted may be missing."""
        with self._database.reading() as db:
            return guest_configs.read(db, keys)

    def on_nodes(self, nodes: Sequence[str]) -> list[Instance]:
        """The instances whose home, or former home before a resize, is on one of these nodes, as outlines."""
        return list({each.id: each for each in self._where_in(_BY_NODE, nodes)}.values())

    def named(self, names: Sequence[str], project: str | None) -> list[Instance]:
        """Outlines."""
        return self._where_in(_BY_NAME if project is None else _BY_NAME.where(INSTANCES.c.project == project), names)

    def page(
        self, project: str | None, marker: str, limit: int, node: str | None = None, state: InstanceState | None = None
    ) -> list[Instance]:
        """Outlines. `node` is the id of their home's node."""
        return self._read(_page(marker, limit).where(_is_listed(project, node, state)))

    def search(
        self, text: str, offset: int, limit: int, project: str | None, node: str | None, state: InstanceState | None
    ) -> list[Instance]:
        """As `page`, but by name, and of those whose name contains `text` in any letter case, or whose id begins so."""
        query = sa.select(INSTANCES.c.id).where(_is_listed(project, node, state))
        if text:
            by_id = INSTANCES.c.id.startswith(text.lower(), autoescape=True) if len(text) >= _SHORT_ID else sa.false()
            query = query.where(INSTANCES.c.name.icontains(text, autoescape=True) | by_id)
        with self._database.reading() as db:
            ids = db.scalars(query.order_by(INSTANCES.c.name, INSTANCES.c.project).offset(offset).limit(limit)).all()
        found = {each.id: each for each in self.outlines(ids)}
        return [found[key] for key in ids if key in found]

    def in_line(self) -> list[Instance]:
        """Outlines."""
        states = InstanceState.WAITING, InstanceState.SCHEDULING, InstanceState.MOVING
        has_no_work = INSTANCES.c.due_at.is_(None) | (INSTANCES.c.due_at >= PARKED)
        return [each for each in self._read(_BODIES.where(INSTANCES.c.state.in_(states), has_no_work)) if each.in_line]

    def ending(self, until: float, limit: int) -> list[Instance]:
        """The outlines of the first instances whose time limit or notice passes by then."""
        return self._read(_BODIES.where(INSTANCES.c.ends_at <= until).order_by(INSTANCES.c.ends_at).limit(limit))

    def usage(self, project: str | None, since: float, until: float) -> list[ProjectUsage]:
        def bodies(db: sa.Connection) -> Iterator[str]:
            query = sa.select(INSTANCES.c.id, INSTANCES.c.body).where(INSTANCES.c.node.is_not(None))
            query = query if project is None else query.where(INSTANCES.c.project == project)
            marker = ""
            while rows := db.execute(query.where(INSTANCES.c.id > marker).order_by(INSTANCES.c.id).limit(1000)).all():
                yield from (row.body for row in rows)
                marker = rows[-1].id

        with self._database.reading(snapshot=True) as db:
            return usage.between(db, bodies(db), project, since, min(until, self.clock()))

    def everything(self) -> Iterator[Instance]:
        """The outline of every instance, including tombstoned ones."""
        marker = ""
        while page := self._read(_page(marker, 1000)):
            yield from page
            marker = page[-1].id

    def _write_for(self, project: str, instances: int, write: Callable[[sa.Connection], T]) -> T:
        with self._pacer.writing(project, instances):
            return self._database.write(write)

    def _due_times(self, within_s: float) -> dict[str, float]:
        """An overlong lease is due too: the clock was set back."""
        now = self.clock()
        return {"until": now + within_s, "too_late": now + 3 * LEASE_S}

    def _with_batches(self, outlines: Sequence[Instance]) -> list[Instance]:
        batches = sorted({each.batch for each in outlines if each.batch})
        return [*(each for each in outlines if not each.batch), *self._where_in(_BY_BATCH, batches)]

    def _whole(self, outlines: Sequence[Instance], paths: Collection[str] = shared_parts.ALL) -> list[Instance]:
        wanted = {part.key: path for each in outlines for path, part in each.shared.items() if path in paths}
        if not wanted:
            return list(outlines)
        with self._database.reading() as db:
            values = shared_parts.read(db, wanted)
        found = []
        for outline in outlines:
            keys = {path: part.key for path, part in outline.shared.items() if path in paths}
            if all(key in values for key in keys.values()):
                found.append(shared_parts.with_fields(outline, {path: values[key] for path, key in keys.items()}))
            elif (current := self.outlines([outline.id])) != [outline]:  # it has changed or gone since it was read
                found += self._whole(current, paths)
            else:
                raise LookupError(f"the table instance_parts lacks a part of the instance {outline.id}")
        return found

    def _where_in(self, query: sa.Executable, values: Sequence[str]) -> list[Instance]:
        return [found for some in chunks(values) for found in self._read(query, keys=some)]

    def _read(self, query: sa.Executable, **parameters: object) -> list[Instance]:
        with self._database.reading() as db:
            bodies: Iterable[str] = db.execute(query, parameters).scalars().all()
        return [decode(body) for body in bodies]


def _page(marker: str, limit: int) -> sa.Select[Any]:
    return _BODIES.where(INSTANCES.c.id > marker).order_by(INSTANCES.c.id).limit(limit)


def _is_listed(project: str | None, node: str | None, state: InstanceState | None) -> sa.ColumnElement[bool]:
    wanted = (INSTANCES.c[name] == v for name, v in (("project", project), ("node", node), ("state", state)) if v)
    return sa.and_(~INSTANCES.c.name.startswith(TOMBSTONED), *wanted)
