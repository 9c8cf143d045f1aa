"""The simulated driver's disks: tiny files that are made, copied, shared and lost as real ones would be.

A disk holds the id of the claim that it was made for, so a copy can be told from a fresh one.
"""

import shutil
import uuid
from pathlib import Path

import msgspec
from oslo_config import cfg

from roost.agent.drivers.base import DriverError
from roost.agent.drivers.trash import GIB, IN_THE_WAY_OF_A_BUILD, IN_THE_WAY_OF_A_COPY, TrashFolder
from roost.common.claims import Claim
from roost.common.names import DISK_GB, derive_id
from roost.common.orders import TrashLabel


class Disks:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.conf = conf
        folder, pools = Path(conf.state_path) / "simulated", conf.simulated.pool_path
        self._local = folder / "disks"
        self._incoming = folder.absolute() / "incoming"
        self._pools = Path(pools) if pools else folder / "pools"
        self._sees_pools = bool(pools)
        self.trash = {"local": TrashFolder(folder / "trash"), "pools": TrashFolder(self._pools / "trash")}

    def path_of(self, claim: Claim) -> Path:
        if claim.pool:
            return self._pools / f"{claim.instance}.{derive_id('pool', claim.pool)}"
        return self._local / f"{claim.instance}.{claim.node}"

    def is_present(self, claim: Claim) -> bool:
        on_trust = bool(claim.pool) and not self._sees_pools
        return on_trust or self._sent(claim).exists() or self.path_of(claim).exists()

    def attach(self, claim: Claim, *, keep: bool, name: str = "") -> None:
        """Ensure that the claim has a disk. With `keep`, use the existing disk or the one that the source sent."""
        path, name = self.path_of(claim), name or claim.instance
        if was_expected := (self._incoming / claim.id).exists():
            self._take_sent(claim, name)
        if keep and not self.is_present(claim):
            raise DriverError("the instance's disk is missing")
        if not path.exists():
            _make_disk(path, claim)
        elif not (keep or claim.pool) and path.read_text() != claim.id:
            self._put_in_trash(claim, TrashLabel(name, IN_THE_WAY_OF_A_BUILD))
            _make_disk(path, claim)
        if was_expected:
            shutil.rmtree(self._incoming / claim.id, ignore_errors=True)

    def discard(self, claim: Claim, label: TrashLabel) -> None:
        self._take_sent(claim, label.name)  # after a live migration, the guest has run on it
        self._put_in_trash(claim, label)
        self.release(claim, keep=True)

    def restore(self, claim: Claim, entry: str, label: TrashLabel) -> str | None:
        trash = self._trash_of(claim)
        trash.disk_for(entry, claim, claim.resources.get(DISK_GB, 0))
        return trash.restore(entry, self.path_of(claim), lambda: self._put_in_trash(claim, label))

    def release(self, claim: Claim, *, keep: bool) -> None:
        shutil.rmtree(self._incoming / claim.id, ignore_errors=True)
        if not keep:
            self.path_of(claim).unlink(missing_ok=True)

    def expect(self, claim: Claim) -> str:
        """Return the address for `send`: a folder that exists until the guest is created or the claim is dropped."""
        folder = self._incoming / claim.id
        folder.mkdir(parents=True, exist_ok=True)
        _write(folder / "awaited", claim)
        return str(folder)

    def send(self, claim: Claim, arriving: Claim, address: str, *, live: bool) -> None:
        folder = _folder_at(address, arriving)
        if not (claim.pool and claim.pool == arriving.pool):
            self.attach(claim, keep=True)
            shutil.copyfile(self.path_of(claim), folder / "disk")
        if live:
            _write(folder / "guest", arriving)

    def has_arrived(self, arriving: Claim, address: str) -> bool:
        return (_folder_at(address, arriving) / "guest").exists()

    def arrivals(self) -> list[Claim]:
        """The claims whose running guests have been live-migrated to this agent."""
        return self._read("guest")

    def awaited(self) -> list[Claim]:
        return self._read("awaited")

    def _sent(self, claim: Claim) -> Path:
        return self._incoming / claim.id / "disk"

    def _take_sent(self, claim: Claim, name: str) -> None:
        if self._sent(claim).exists():
            self._put_in_trash(claim, TrashLabel(name, IN_THE_WAY_OF_A_COPY))
            self.path_of(claim).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._sent(claim), self.path_of(claim))

    def _trash_of(self, claim: Claim) -> TrashFolder:
        return self.trash["pools" if claim.pool else "local"]

    def _put_in_trash(self, claim: Claim, label: TrashLabel) -> str | None:
        path, size_gb = self.path_of(claim), claim.resources.get(DISK_GB, 0)
        if not path.exists():
            return None
        days, room = self.conf.agent.trash_days, {str(uuid.uuid4()): size_gb * GIB}
        return self._trash_of(claim).put(path, claim, label, days=days, disk_gb=size_gb, room=room)

    def _read(self, name: str) -> list[Claim]:
        return [msgspec.json.decode(path.read_bytes(), type=Claim) for path in self._incoming.glob(f"*/{name}")]


def _make_disk(path: Path, claim: Claim) -> None:
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{claim.id}-draft")  # a full disk must not leave an empty one in its place
    draft.write_bytes(claim.id.encode())
    draft.rename(path)


def _write(path: Path, claim: Claim) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(msgspec.json.encode(claim))
    draft.rename(path)


def _folder_at(address: str, arriving: Claim) -> Path:
    folder = Path(address)
    if folder.parts[-2:] != ("incoming", arriving.id) or not folder.is_dir():
        raise DriverError("nothing awaits the guest there; simulated guests move only within one file system")
    return folder
