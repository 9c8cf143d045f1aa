"""An instance's disk: a folder that has all that the guest needs, so that any node can run it from a pool.

    INSTANCE/base               the image as it was at the build, hard-linked to the folder's cache of images
    INSTANCE/disk               the overlay that the guest writes
    INSTANCE/before-20          the overlay as it was at 20 GiB, from a resize until its confirm or revert
    INSTANCE/for-CLAIM          an empty file that names the claim that built or received the disk
    INSTANCE/seed-INSTANCE.iso  the cloud-init seed, named so that no other instance gets it with a restored disk
    INSTANCE/nvram-FIRMWARE     UEFI variables, named so that secure boot never starts from a set without its keys

Each file is created atomically, by a rename. The folder goes to the trash whole, so the overlay keeps its base.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from oslo_config import cfg

from roost.agent.discovery import disk_folder
from roost.agent.drivers import subprocesses
from roost.agent.drivers.base import DriverError, RequestError
from roost.agent.drivers.libvirt.files import make_folders, size_of, write, writing_atomically
from roost.agent.drivers.libvirt.images import Image, qcow2_size
from roost.agent.drivers.libvirt.seed import make_seed
from roost.agent.drivers.trash import GIB, IN_THE_WAY_OF_A_BUILD, IN_THE_WAY_OF_A_COPY, TrashFolder, whole_gb
from roost.common.claims import Claim
from roost.common.errors import Conflict, quoted
from roost.common.guests import Firmware
from roost.common.names import DISK_GB
from roost.common.orders import GuestSpec, TrashLabel
from roost.common.wire import MAX_AMOUNT

BASE, DISK = "base", "disk"
NVRAM = {kind: f"nvram-{kind}" for kind in (Firmware.SECURE_BOOT, Firmware.UEFI)}


def seed_name(instance: str) -> str:
    return f"seed-{instance}.iso"


class DiskStore:
    """The folder of a node's or a pool's disks, with its cache of images and its trash."""

    def __init__(self, conf: cfg.ConfigOpts, node: str, pool: str) -> None:
        # Local disks go under the node's id, so that a move between nodes that share the folder makes a real copy.
        self.root = disk_folder(conf, pool) / ("" if pool else node)
        self.cache = self.root / "images"
        self.trash = TrashFolder(self.root / "trash")

    def forget_unused_images(self) -> None:
        for cached in self.cache.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if cached.stat().st_nlink == 1:
                    cached.unlink()


class Disk:
    def __init__(self, conf: cfg.ConfigOpts, claim: Claim) -> None:
        self._store = DiskStore(conf, claim.node, claim.pool)
        self._claim = claim
        self._trash_days: float = conf.agent.trash_days
        self._size_gb = claim.resources.get(DISK_GB, 0)
        self._is_copy = claim.copy_of is not None
        self._timeout_s: float = conf.libvirt.transfer_timeout
        self.folder = self._store.root / claim.instance
        self.path = self.folder / DISK
        self.seed = self.folder / seed_name(claim.instance)
        self.extras = (self.seed, *(self.folder / name for name in NVRAM.values()))
        """The small files that go with the disk, where the guest has them."""
        self._mark = self.folder / f"for-{claim.id}"

    def is_complete(self) -> bool:
        return _is_complete(self.folder)

    def has_seed(self) -> bool:
        return size_of(self.seed) > 0

    def firmware_for(self, guest: GuestSpec) -> Firmware:
        """The record of an adopted instance does not know its firmware, and says BIOS. Its NVRAM file shows it."""
        used = (kind for kind, name in NVRAM.items() if size_of(self.folder / name))
        return next(used, Firmware.BIOS) if guest.firmware is Firmware.BIOS else guest.firmware

    def build(self, find_image: Callable[[], Image], guest: GuestSpec) -> None:
        """Create the disk, unless this claim or the pool has it. A shape with no disk gets the size of the image."""
        if self.is_complete() and (self._claim.pool or self._mark.exists()):
            return
        image = find_image()
        if 0 < self._size_gb * GIB < image.size:
            raise RequestError(f"the image needs a disk of {whole_gb(image.size)} GiB, and has {self._size_gb}")
        seed = self.seed.read_bytes() if self.has_seed() else make_seed(self._claim.instance, guest)
        self.discard(TrashLabel(guest.name, IN_THE_WAY_OF_A_BUILD))
        make_folders(self._store.root, self._store.cache, self.folder)
        base, cached = self.folder / BASE, self._store.cache / image.version
        try:
            os.link(cached, base)
        except OSError:
            with writing_atomically(base) as draft:
                self._convert(image, guest.image, draft)
            with contextlib.suppress(OSError):  # another build was first, or the file system has no links
                os.link(base, cached)
        self._mark.touch()
        write(self.seed, seed)
        with writing_atomically(self.path) as draft:
            self._make_overlay(draft, self._size_gb * GIB or image.size)

    def remove_unfilled(self) -> None:
        """Remove the files that `expect` made and the source did not fill."""
        for path in self.extras:
            if not size_of(path):
                path.unlink(missing_ok=True)

    def update_seed(self, guest: GuestSpec) -> None:
        """An empty config changes nothing, as the record of an adopted instance does not know what its seed has.

        Nor does it add a seed to a disk that has none: cloud-init would take that for a first boot, and give a guest
        that has long been in use a new name and new host keys.
        """
        if (guest.config.user_data or guest.config.ssh_keys) and self.path.exists():
            write(self.seed, make_seed(self._claim.instance, guest))

    def fit(self, name: str) -> None:
        """Resize the existing disk to the claim's size. Growing cannot be undone, so a copy is kept for a revert."""
        size = qcow2_size(self.path) if self.path.exists() else None
        if size is None:
            raise DriverError("the instance's disk is not on this node")
        if size > self._size_gb * GIB and (earlier := self._pre_resize_copy()):
            self._put_overlay_in_trash(TrashLabel(name, "its resize was reverted"))
            earlier.rename(self.path)
        elif size < self._size_gb * GIB:
            if not self._is_copy:
                with writing_atomically(self.folder / f"before-{size // GIB}") as draft:
                    shutil.copyfile(self.path, draft)
            self._grow()

    def discard_revert_copy(self) -> None:
        """Delete the copy kept for a revert to this claim, which is being dropped while the disk stays."""
        if earlier := self._pre_resize_copy():
            earlier.unlink(missing_ok=True)

    def expect(self, name: str) -> None:
        """Create empty files for the source node to fill, so that they have this node's owner and mode."""
        if not self._mark.exists():
            self.discard(TrashLabel(name, IN_THE_WAY_OF_A_COPY))
        make_folders(self._store.root, self.folder)
        self._mark.touch()
        for path in (self.folder / BASE, self.path, *self.extras):
            if not path.exists():
                write(path, b"")

    def inbox(self) -> Path:
        """The folder that the source fills. If no copy is expected it is an empty one, so libvirt probes no file."""
        folder = self.folder if self._mark.exists() else self.folder / "no-files"
        make_folders(folder)
        return folder

    @contextlib.contextmanager
    def blank(self) -> Iterator[Path]:
        """An empty overlay of the same size, for a live migration to fill."""
        path = self.folder / "blank"
        try:
            self._make_overlay(path, qcow2_size(self.path) or 0)
            yield path
        finally:
            path.unlink(missing_ok=True)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.folder)
        self._store.forget_unused_images()

    def discard(self, label: TrashLabel) -> str | None:
        """Put the disk in the trash, and return its entry. Files that no guest can have written to are erased."""
        if any(path.stat().st_size for pattern in (DISK, "before-*") for path in self.folder.glob(pattern)):
            return self._put_in_trash(self.folder, label)
        self.remove()
        return None

    def restore(self, entry: str, label: TrashLabel, read: Callable[[Path], bytes]) -> str | None:
        """The guest keeps its own seed, and its UEFI variables unless the entry has some."""
        trash = self._store.trash
        # A shape with no disk has the size of its present one, which is absent if a restore was cut short.
        folder = trash.disk_for(entry, self._claim, self._size_gb or _size_gb(self.path) or MAX_AMOUNT)
        if not _is_complete(folder):
            raise Conflict(f"the disk in {folder} is not complete, so no guest can use it")
        for earlier in folder.glob("before-*"):  # its resize is over, and `fit` must not go back to this copy
            earlier.unlink()
        kept = {folder / path.name: read(path) for path in self.extras if not size_of(folder / path.name)}
        try:
            for path, data in kept.items():
                if data:
                    write(path, data)
            replaced = trash.restore(entry, self.folder, lambda: self.discard(label))
        except BaseException:
            if self.path.exists():  # or else the copies are needed when the restore is tried again
                for path in kept:
                    path.unlink(missing_ok=True)
            raise
        for seed in set(self.folder.glob(seed_name("*"))) - {self.seed}:
            seed.unlink()
        if (qcow2_size(self.path) or 0) < self._size_gb * GIB:
            self._grow()
        return replaced

    def _put_in_trash(self, folder: Path, label: TrashLabel) -> str:
        room = {str(stat.st_ino): stat.st_blocks * 512 for stat in map(Path.stat, folder.iterdir())}
        size_gb = _size_gb(folder / DISK)
        return self._store.trash.put(folder, self._claim, label, days=self._trash_days, disk_gb=size_gb, room=room)

    def _put_overlay_in_trash(self, label: TrashLabel) -> None:
        """The disk stays in place meanwhile, so that the instance has one wherever this is cut short."""
        twin = self.folder / "twin"
        shutil.rmtree(twin, ignore_errors=True)
        make_folders(twin)
        for name in (BASE, DISK):
            try:
                os.link(self.folder / name, twin / name)
            except OSError:  # the file system has no links
                shutil.copy(self.folder / name, twin / name)
        self._put_in_trash(twin, label)

    def _convert(self, image: Image, name: str, target: Path) -> None:
        try:
            self._qemu_img("convert", "-f", image.format, "-O", "qcow2", image.path, target)
        except DriverError:
            try:  # to tell a damaged image from a fault of the node, such as a full disk
                self._qemu_img("info", "--force-share", "-f", image.format, image.path)
            except DriverError as error:
                raise RequestError(f"the image {quoted(name)} is damaged: {error}") from None
            raise

    def _grow(self) -> None:
        self._qemu_img("resize", "-f", "qcow2", self.path, f"{self._size_gb}G")

    def _pre_resize_copy(self) -> Path | None:
        """The pre-resize copy of this claim's disk. A claim with no disk size had its image's, so any size matches."""
        return next(self.folder.glob(f"before-{self._size_gb or '*'}"), None)

    def _make_overlay(self, path: Path, size: int) -> None:
        self._qemu_img("create", "-f", "qcow2", "-u", "-b", BASE, "-F", "qcow2", path, str(size))

    def _qemu_img(self, *arguments: str | Path) -> None:
        subprocesses.run("qemu-img", *arguments, timeout_s=self._timeout_s)


def _is_complete(folder: Path) -> bool:
    return all(path.is_file() and qcow2_size(path) is not None for path in (folder / BASE, folder / DISK))


def _size_gb(overlay: Path) -> int:
    return whole_gb(qcow2_size(overlay) or 0) if overlay.exists() else 0
