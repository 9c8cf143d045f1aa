"""The simulated driver's disks: tiny files that are made, copied, shared and lost as real ones would be.

A disk holds the id of the claim that it was made for, so a copy can be told from a fresh one.
"""

import shutil
from pathlib import Path

import msgspec

from roost.agent.drivers.base import DriverError
from roost.common.claims import Claim
from roost.common.names import derive_id


class Disks:
    def __init__(self, folder: Path, pools: str | None) -> None:
        """`pools` is a folder that all agents share, if there is one."""
        self._local = folder / "disks"
        self._incoming = folder.absolute() / "incoming"
        self._pools = Path(pools) if pools else folder / "pools"
        self._sees_pools = bool(pools)

    def path_of(self, claim: Claim) -> Path:
        if claim.pool:
            return self._pools / f"{claim.instance}.{derive_id('pool', claim.pool)}"
        return self._local / f"{claim.instance}.{claim.node}"

    def attach(self, claim: Claim, *, keep: bool) -> None:
        """Ensure that the claim has a disk. With `keep`, use the existing disk or the one that the source sent."""
        path, sent = self.path_of(claim), self._incoming / claim.id / "disk"
        path.parent.mkdir(parents=True, exist_ok=True)
        if sent.exists():
            shutil.move(sent, path)
        elif not path.exists():
            if keep and (self._sees_pools or not claim.pool):
                raise DriverError("the instance's disk is missing")
            path.write_text(claim.id)
        shutil.rmtree(sent.parent, ignore_errors=True)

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

    def _read(self, name: str) -> list[Claim]:
        return [msgspec.json.decode(path.read_bytes(), type=Claim) for path in self._incoming.glob(f"*/{name}")]


def _write(path: Path, claim: Claim) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(msgspec.json.encode(claim))
    draft.rename(path)


def _folder_at(address: str, arriving: Claim) -> Path:
    folder = Path(address)
    if folder.parts[-2:] != ("incoming", arriving.id) or not folder.is_dir():
        raise DriverError("nothing awaits the guest there; simulated guests move only within one file system")
    return folder
