"""The latest refusals of all schedulers, in a bounded table. They are written in the background, off the loop."""

import logging
import threading
from collections import deque

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from roost.common.daemon.threads import spawn
from roost.common.db.engine import DOCUMENT, TABLE_OPTIONS, Database, Upsert
from roost.common.errors import Unavailable
from roost.common.logs import Outage
from roost.common.names import random_id
from roost.common.requests import KEPT_REFUSALS, Refusal

LOG = logging.getLogger(__name__)

PAUSE_S = 1.0
"""Between two writes, so that a flood of refusals costs few commits."""
MAX_BYTES = 8192
"""A larger refusal is cut to `_MAX_ENTRIES` of each list, and `_MAX_CHARACTERS` of each text."""
_MAX_ENTRIES = 10
_MAX_CHARACTERS = 500

METADATA = sa.MetaData()
REFUSALS = sa.Table(
    "refusals",
    METADATA,
    sa.Column("id", sa.String(36), primary_key=True),
    sa.Column("refused_at", sa.Double(), nullable=False),
    sa.Column("body", DOCUMENT, nullable=False),
    sa.Index("refusals_refused_at", "refused_at"),
    **TABLE_OPTIONS,
)
_UPSERT = Upsert(REFUSALS)
_NEWEST_FIRST = REFUSALS.c.refused_at.desc()
_NEWEST_TO_TRIM = sa.select(REFUSALS.c.refused_at).order_by(_NEWEST_FIRST).offset(KEPT_REFUSALS).limit(1)


class RefusalStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unwritten: deque[dict[str, object]] = deque(maxlen=KEPT_REFUSALS)
        self._fault = Outage(LOG, "the table of refusals")
        self._writing = threading.Lock()
        self._has_work, self._stopping = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = spawn(self._run)

    def stop(self) -> None:
        self._stopping.set()
        self._has_work.set()
        if self._thread:
            self._thread.join(2 * PAUSE_S)

    def add(self, refusal: Refusal) -> None:
        if len(body := msgspec.json.encode(refusal)) > MAX_BYTES:
            body = msgspec.json.encode(_shortened(refusal))
        self._unwritten.append({"id": random_id(), "refused_at": refusal.at, "body": body.decode()})
        self._has_work.set()

    def latest(self, limit: int) -> list[Refusal]:
        """Newest first."""
        self._write()
        with self._database.reading() as db:
            bodies = db.scalars(sa.select(REFUSALS.c.body).order_by(_NEWEST_FIRST).limit(limit)).all()
        return [msgspec.json.decode(body, type=Refusal) for body in bodies]

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._has_work.wait()
            self._has_work.clear()
            self._write()
            if self._unwritten:
                self._has_work.set()
            self._stopping.wait(PAUSE_S)
        self._write()

    def _write(self) -> None:
        """Rows stay unwritten until a commit is known to have succeeded. Writing one again does no harm."""

        def write(db: sa.Connection) -> None:
            _UPSERT(db, rows)
            if (until := db.scalar(_NEWEST_TO_TRIM)) is not None:
                db.execute(REFUSALS.delete().where(REFUSALS.c.refused_at <= until))

        with self._writing:
            if not (rows := list(self._unwritten)):
                return
            try:
                self._database.write(write)
            except Unavailable:  # the database logs its own outages
                return
            except sa.exc.DBAPIError as error:
                self._fault.failed(error.orig)
                return
            self._fault.ended()
            written = {row["id"] for row in rows}
            while self._unwritten and self._unwritten[0]["id"] in written:
                self._unwritten.popleft()


def _shortened(refusal: Refusal) -> Refusal:
    why = refusal.explanation
    before = [why.nodes, *(step.left for step in why.steps)]
    losses = [step for step, came in zip(why.steps, before, strict=False) if step.left < came][-_MAX_ENTRIES:]
    steps = tuple(replace(step, rule=step.rule[:_MAX_CHARACTERS]) for step in losses)
    nearest = tuple(replace(miss, reason=miss.reason[:_MAX_CHARACTERS]) for miss in why.nearest)
    return replace(
        refusal,
        resources=dict(list(refusal.resources.items())[:_MAX_ENTRIES]),
        extra_specs=dict(list(refusal.extra_specs.items())[:_MAX_ENTRIES]),
        summary=refusal.summary[:_MAX_CHARACTERS],
        explanation=replace(why, steps=steps, nearest=nearest),
    )
