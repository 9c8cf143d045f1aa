"""What projects have used. A stretch of use is written when it ends, in that transaction, and is kept for ever.

Stretches that are still open are read from the instances, so a build writes nothing here.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from roost.common.claims import Allocations
from roost.common.db.engine import TABLE_OPTIONS
from roost.common.resources import Amounts
from roost.common.sharing.quotas import INSTANCES, ProjectUsage
from roost.common.wire import Value
from roost.conductor.state.instance import Instance

METADATA = sa.MetaData()
USAGE = sa.Table(
    "usage_records",
    METADATA,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
    sa.Column("project", sa.String(255), nullable=False),
    sa.Column("preemptible", sa.Boolean(), nullable=False),
    sa.Column("resource", sa.String(255), nullable=False),
    sa.Column("amount", sa.BigInteger(), nullable=False),
    sa.Column("began_at", sa.Double(), nullable=False),
    sa.Column("ended_at", sa.Double(), nullable=False),
    sa.Index("usage_records_ended_at", "ended_at"),
    sa.Index("usage_records_project", "project", "ended_at"),
    **TABLE_OPTIONS,
)


class _Home(Value, frozen=True):
    allocations: Allocations


class _Placing(Value, frozen=True):
    preemptible: bool = False


class _Holder(Value, frozen=True):
    """The fields of a stored `Instance` that say what it uses. They decode several times faster than the whole."""

    project: str
    placing: _Placing
    changed_at: float = 0
    held_since: float | None = None
    home: _Home | None = None


def is_new_stretch(old: Instance, new: Instance | None) -> bool:
    before, after = old.home, new.home if new else None
    if before is after or before is None or after is None:
        return before is not after
    return _amounts(before.allocations) != _amounts(after.allocations)


def held_since(instance: Instance | _Holder) -> float:
    """The first release did not store it."""
    return instance.held_since or instance.changed_at


def record(db: sa.Connection, changes: Iterable[tuple[Instance, Instance | None]], now: float) -> None:
    ended = Counter[tuple[str, bool, str, float]]()
    for old, new in changes:
        if old.home and is_new_stretch(old, new):
            for name, amount in _amounts(old.home.allocations).items():
                ended[old.project, old.placing.preemptible, name, min(held_since(old), now)] += amount
    if ended:
        fields = ("project", "preemptible", "resource", "began_at")
        rows = [dict(zip(fields, key, strict=True), amount=amount, ended_at=now) for key, amount in ended.items()]
        db.execute(USAGE.insert(), rows)


def between(
    db: sa.Connection, bodies: Iterable[str], project: str | None, since: float, until: float
) -> list[ProjectUsage]:
    """`bodies` are those of the instances that have a home, in the same snapshot. `until` is not in the future."""
    seconds: defaultdict[tuple[str, bool], defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    began = sa.case((USAGE.c.began_at > since, USAGE.c.began_at), else_=since)
    ended = sa.case((USAGE.c.ended_at < until, USAGE.c.ended_at), else_=until)
    keys = USAGE.c.project, USAGE.c.preemptible, USAGE.c.resource
    query = sa.select(*keys, sa.func.sum((ended - began) * USAGE.c.amount)).group_by(*keys)
    query = query.where(USAGE.c.ended_at > since, USAGE.c.began_at < until)
    for owner, preemptible, name, total in db.execute(query if project is None else query.where(keys[0] == project)):
        seconds[owner, preemptible][name] += total
    for each in map(msgspec.json.Decoder(_Holder).decode, bodies):
        if each.home and (held_s := until - max(since, held_since(each))) > 0:
            for name, amount in _amounts(each.home.allocations).items():
                seconds[each.project, each.placing.preemptible][name] += amount * held_s

    def hours(*accounts: tuple[str, bool]) -> dict[str, float]:
        names = sorted({name for account in accounts for name in seconds[account]})
        return {name: round(sum(seconds[account].get(name, 0) for account in accounts) / 3600, 6) for name in names}

    return [
        ProjectUsage(key, hours((key, False), (key, True)), hours((key, True)))
        for key in sorted({k for k, _ in seconds})
    ]


def _amounts(allocations: Allocations) -> Amounts:
    total = {INSTANCES: 1}
    for amounts in allocations.values():
        total.update({name: total.get(name, 0) + amount for name, amount in amounts.items()})
    return total
