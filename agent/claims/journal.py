"""The agent's journal: a local SQLite file that holds every claim on its nodes."""

import sqlite3
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from roost.agent.state_dir import lock_folder
from roost.common.claims import Claim
from roost.common.errors import Conflict, Unavailable
from roost.common.orders import Ack, Purpose, TrashLabel
from roost.common.reports import ClaimStatus
from roost.common.wire import Value

FORMAT = 1

_SCHEMA = f"""
    BEGIN;
    CREATE TABLE identity (id TEXT NOT NULL, stamp REAL NOT NULL);
    CREATE TABLE epochs (node TEXT PRIMARY KEY, epoch INTEGER NOT NULL);
    CREATE TABLE claims (id TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE refused (id TEXT PRIMARY KEY, until REAL NOT NULL);
    CREATE INDEX refused_until ON refused (until);
    INSERT INTO identity VALUES ('{{id}}', 0);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class JournalEntry(Value, frozen=True):
    """A claim, and the last order for it."""

    held: ClaimStatus
    deadline: float = 0
    serial: int = -1
    ack: Ack | None = None
    """The result of that order, or None until it has finished."""
    keep_disks: bool = False
    trash: TrashLabel | None = None
    """These two are copied from the drop order, so that a drop can resume after a restart."""
    purpose: Purpose | None = None
    instance_record: str = ""
    """Kept apart from `held`, which is reported to the scheduler."""
    boot_id: str = ""
    """That of the host when the claim last had an order, or its guest was last seen to run."""

    @classmethod
    def of(cls, claim: Claim, deadline: float = 0) -> Self:
        return cls(ClaimStatus(replace(claim, instance_record="")), deadline, instance_record=claim.instance_record)

    @property
    def guest_claim(self) -> Claim:
        """The claim as the driver stores it on the guest."""
        return replace(self.held.claim, instance_record=self.instance_record)


class Contents(NamedTuple):
    id: str
    stamp: float
    epochs: dict[str, int]
    entries: dict[str, JournalEntry]


class Journal:
    """Not thread-safe. A write that fails raises `Unavailable`, and changes nothing."""

    def __init__(self, path: Path | None) -> None:
        """With no path, the journal is kept in memory."""
        self._path = path
        self._durable: bool | None = None
        self._guard = lock_folder(path.parent, "agent") if path else None
        try:
            self._file = sqlite3.connect(path or ":memory:", check_same_thread=False)
            self._file.execute("PRAGMA journal_mode=WAL")
            [found] = self._file.execute("PRAGMA user_version").fetchone()
            if not found:
                self._file.executescript(_SCHEMA.format(id=uuid.uuid4()))
        except sqlite3.Error as error:
            raise self._unreadable(error) from None
        if found > FORMAT:
            raise Conflict(f"{path} has format {found}, from a later release: upgrade Roost on this machine")

    def read(self) -> Contents:
        try:
            key, stamp = self._file.execute("SELECT id, stamp FROM identity").fetchone()
            epochs = dict(self._file.execute("SELECT node, epoch FROM epochs"))
            rows = self._file.execute("SELECT id, body FROM claims ORDER BY rowid")
            return Contents(key, stamp, epochs, {k: msgspec.json.decode(body, type=JournalEntry) for k, body in rows})
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise self._unreadable(error) from None

    def has_refused(self, claim: str) -> bool:
        return self._file.execute("SELECT 1 FROM refused WHERE id = ?", (claim,)).fetchone() is not None

    def write(
        self,
        *,
        entries: Mapping[str, JournalEntry | None] = {},
        refused: Mapping[str, float] = {},
        epochs: Mapping[str, int] = {},
        stamp: float | None = None,
        durable: bool = True,
    ) -> None:
        """`refused` maps claim ids to their expiry stamps. A power failure may lose a write that is not `durable`."""
        changes: tuple[tuple[str, Collection[tuple[object, ...]]], ...] = (
            ("REPLACE INTO claims VALUES (?, ?)", [(k, msgspec.json.encode(e)) for k, e in entries.items() if e]),
            ("DELETE FROM claims WHERE id = ?", [(key,) for key, entry in entries.items() if not entry]),
            (
                "INSERT INTO refused VALUES (?, ?) ON CONFLICT DO UPDATE SET until = max(until, excluded.until)",
                refused.items(),
            ),
            ("REPLACE INTO epochs VALUES (?, ?)", epochs.items()),
        )
        try:
            if durable != self._durable:
                self._file.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            with self._file as file:
                for statement, rows in changes:
                    if rows:
                        file.executemany(statement, rows)
                if stamp is not None:
                    file.execute("UPDATE identity SET stamp = ?", (stamp,))
                    file.execute("DELETE FROM refused WHERE until < ?", (stamp,))
        except sqlite3.Error as error:
            raise Unavailable(f"cannot write the journal {self._path}: {error}") from None

    def close(self) -> None:
        self._file.close()
        if self._guard:
            self._guard.close()

    def _unreadable(self, error: Exception) -> Conflict:
        advice = "If it is damaged, move it away: the agent rebuilds it from the guests"
        return Conflict(f"cannot read the journal {self._path}: {error}. {advice}")
