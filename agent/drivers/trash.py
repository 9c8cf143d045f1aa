"""A folder of discarded disks. Several agents may use one at once, so each change takes effect by one rename.

ID.json    the record, which is written first and removed last; alone, it is no entry
ID         the disk: a file or a folder, as the driver keeps it
ID.gone    a disk that is being erased
"""

import logging
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from roost.agent.drivers.base import DriverError
from roost.common.claims import Claim
from roost.common.errors import Conflict, NotFound, quoted
from roost.common.logs import Outage, event
from roost.common.names import DISK_GB
from roost.common.orders import TrashLabel
from roost.common.resources import Inventory, NodeSpec
from roost.common.trash import TrashEntry
from roost.common.wire import Value

LOG = logging.getLogger(__name__)

GIB = 2**30
DAY_S = 86400
IN_THE_WAY_OF_A_BUILD = "a new disk was built in its place"
IN_THE_WAY_OF_A_COPY = "a copy from another node took its place"

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class TrashRecord(Value, frozen=True):
    instance: str
    name: str
    project: str
    node: str
    pool: str
    reason: str
    discarded_at: float
    expires_at: float
    """Stored, so that the agents of a pool agree on it whatever their own options say."""
    disk_gb: int
    room: dict[str, int]
    """The bytes of each file, under a key that is the same in all entries that share the file."""


class TrashFolder:
    """`path` is on the file system of the disks that go into it. It is made with the first entry."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def put(
        self, disk: Path, claim: Claim, label: TrashLabel, *, days: float, disk_gb: int, room: dict[str, int]
    ) -> str:
        """Move the disk in, and return the id of its entry."""
        key, now = str(uuid.uuid4()), time.time()
        owner = (claim.instance, label.name, claim.project, claim.node, claim.pool)
        record = TrashRecord(*owner, label.reason, now, now + days * DAY_S, disk_gb, room)
        with suppress(FileExistsError):
            self.path.mkdir()
            self.path.chmod(0o2770)
        with self._path_of(key, ".json").open("wb") as file:
            file.write(msgspec.json.encode(record))
            file.flush()
            os.fsync(file.fileno())
        disk.rename(self._path_of(key))
        event(LOG, "put a disk in the trash", entry=key, instance=claim.instance, name=label.name, reason=label.reason)
        return key

    def disk_for(self, key: str, claim: Claim, most_gb: int) -> Path:
        """The disk of an entry, if the claim may have it."""
        record = self.record(key) if self._path_of(key).exists() else None
        if record is None or record.pool != claim.pool or not (claim.pool or record.node == claim.node):
            raise NotFound(f"the trash beside the instance's disk has no entry {key}")
        if record.disk_gb > most_gb:
            raise Conflict(f"the disk has {record.disk_gb} GiB, and the instance has {most_gb}: resize it first")
        return self._path_of(key)

    def restore(self, key: str, place: Path, make_way: Callable[[], str | None]) -> str | None:
        """Move an entry's disk to `place`. `make_way` puts what is there in this trash; its answer is returned."""
        replaced = make_way()
        try:
            self._take(key, place)
        except FileNotFoundError:  # another agent of the pool has just restored or emptied it
            if replaced:
                self._take(replaced, place)
            raise NotFound(f"the entry {key} has just left the trash") from None
        return replaced

    def erase(self, key: str) -> bool:
        """False if the entry is not here. It is renamed first, so that nobody can restore half of it."""
        try:
            self._path_of(key).rename(self._path_of(key, ".gone"))
        except FileNotFoundError:
            return False
        self._finish_erasing(key)
        return True

    def record(self, key: str) -> TrashRecord | None:
        try:
            return msgspec.json.decode(self._path_of(key, ".json").read_bytes(), type=TrashRecord)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def sweep(self) -> list[str]:
        """Clear away what was cut short, and return the ids of the disks."""
        try:
            names = set(os.listdir(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return []
        for key, _, suffix in (name.partition(".") for name in names):
            if key in names or not _ID.fullmatch(key):
                continue
            with suppress(OSError):  # the next sweep tries again
                if suffix == "gone":
                    self._finish_erasing(key)
                # The disk of a young record may be about to arrive.
                elif suffix == "json" and time.time() - self._path_of(key, ".json").stat().st_mtime > DAY_S:
                    self._path_of(key, ".json").unlink()
        return [name for name in names if _ID.fullmatch(name)]

    def _take(self, key: str, place: Path) -> None:
        self._path_of(key).rename(place)
        self._path_of(key, ".json").unlink(missing_ok=True)

    def _finish_erasing(self, key: str) -> None:
        gone = self._path_of(key, ".gone")
        with suppress(FileNotFoundError):  # another agent is at it too
            if gone.is_dir():
                shutil.rmtree(gone)
            else:
                gone.unlink()
        self._path_of(key, ".json").unlink(missing_ok=True)

    def _path_of(self, key: str, suffix: str = "") -> Path:
        if not _ID.fullmatch(key):
            raise NotFound(f"{quoted(key)} is not the id of an entry in the trash")
        return self.path / f"{key}{suffix}"


class TrashIndex:
    """What a driver's trash folders held when they were last read. With it, a poll waits for no file server."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: dict[str, dict[str, TrashRecord | None]] = {}
        self._entries: dict[str, list[TrashEntry]] = {}
        self._outages: dict[str, Outage] = {}
        self._taken_gb: tuple[dict[str, int], dict[str, int]] = {}, {}
        """By node id, and by pool name."""

    def read(self, folders: Mapping[str, TrashFolder]) -> list[TrashEntry]:
        """The entries of these folders. A folder that is left out, or cannot be read, keeps its room."""
        with self._lock:
            for name, folder in folders.items():
                outage = self._outages.setdefault(name, Outage(LOG, f"the trash in {folder.path}"))
                try:
                    self._read(name, folder)
                except OSError as error:
                    outage.failed(error)
                else:
                    outage.ended()
            return [entry for name in folders for entry in self._entries.get(name, ())]

    def reserve(self, specs: Iterable[NodeSpec]) -> list[NodeSpec]:
        """The nodes with the room of the trash reserved, on themselves and on the pools that they report."""
        on_nodes, on_pools = self._taken_gb

        def reserved(spec: NodeSpec) -> NodeSpec:
            pools = tuple(replace(p, inventories=_less(p.inventories, on_pools.get(p.name))) for p in spec.pools)
            return replace(spec, inventories=_less(spec.inventories, on_nodes.get(spec.id)), pools=pools)

        # Other nodes stay the same objects, which the agent compares at no cost.
        return [reserved(spec) if spec.id in on_nodes or spec.pools else spec for spec in specs]

    def _read(self, name: str, folder: TrashFolder) -> None:
        known = self._records.get(name, {})
        records = {key: known.get(key) or folder.record(key) for key in folder.sweep()}
        if records == known:
            return
        for key in (key for key, record in records.items() if record is None and key not in known):
            event(LOG, "a disk in the trash has no record, so it stays", logging.WARNING, path=folder.path / key)
        self._records[name] = records
        self._entries[name] = [_entry(key, record, folder) for key, record in records.items() if record]
        found = [each for some in self._records.values() for each in some.values() if each]
        on_nodes = _taken_gb((each.node, each) for each in found if not each.pool)
        self._taken_gb = on_nodes, _taken_gb((each.pool, each) for each in found if each.pool)


def whole_gb(size_bytes: int) -> int:
    """In GiB, rounded up."""
    return -(-size_bytes // GIB)


@contextmanager
def explaining_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DriverError(f"cannot use the trash: {error.strerror}") from None


def _entry(key: str, record: TrashRecord, folder: TrashFolder) -> TrashEntry:
    return TrashEntry(
        id=key,
        instance=record.instance,
        name=record.name,
        project=record.project,
        node_id=None if record.pool else record.node,
        pool=record.pool or None,
        disk_gb=record.disk_gb,
        size_bytes=sum(record.room.values()),
        reason=record.reason,
        discarded_at=record.discarded_at,
        expires_at=record.expires_at,
        path=str(folder.path / key),
    )


def _taken_gb(records: Iterable[tuple[str, TrashRecord]]) -> dict[str, int]:
    files: dict[str, dict[str, int]] = {}
    for place, record in records:
        files.setdefault(place, {}).update(record.room)
    return {place: whole_gb(sum(room.values())) for place, room in files.items()}


def _less(inventories: dict[str, Inventory], taken_gb: int | None) -> dict[str, Inventory]:
    if not taken_gb or (disk := inventories.get(DISK_GB)) is None:
        return inventories
    return inventories | {DISK_GB: replace(disk, reserved=min(disk.total, disk.reserved + taken_gb))}
