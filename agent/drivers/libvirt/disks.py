"""An instance's disk: a folder that has all that the guest needs, so that any node can run it from a pool.

    INSTANCE/base          the image as it was at the build, hard-linked to the folder's cache of images
    INSTANCE/disk          the overlay that the guest writes
    INSTANCE/before-20     the overlay as it was at 20 GiB, from a resize until its confirm or revert

Each file is created atomically, by a rename.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from oslo_config import cfg

from roost.agent.discovery import disk_folder
from roost.agent.drivers import subprocesses
from roost.agent.drivers.base import DriverError
from roost.agent.drivers.libvirt.images import Image, qcow2_size
from roost.common.claims import Claim
from roost.common.names import DISK_GB

GIB = 2**30
BASE, DISK = "base", "disk"


class Disk:
    def __init__(self, conf: cfg.ConfigOpts, claim: Claim) -> None:
        # Local disks go under the node's id, so that a move between nodes that share the folder makes a real copy.
        self._root = disk_folder(conf, claim.pool) / ("" if claim.pool else claim.node)
        self._cache = self._root / "images"
        self._size_gb = claim.resources.get(DISK_GB, 0)
        self._is_copy = claim.copy_of is not None
        self._timeout_s: float = conf.libvirt.transfer_timeout
        self.folder = self._root / claim.instance
        self.path = self.folder / DISK

    def build(self, image: Image) -> None:
        """Create a new disk, replacing any existing one. A shape with no disk gets the size of the image."""
        if 0 < self._size_gb * GIB < image.size:
            raise DriverError(f"the image needs a disk of {-(-image.size // GIB)} GiB, and has {self._size_gb}")
        self.remove()
        _make_folders(self._root, self._cache, self.folder)
        base, cached = self.folder / BASE, self._cache / image.version
        try:
            os.link(cached, base)
        except OSError:
            with self._writing_atomically(base) as draft:
                self._qemu_img("convert", "-f", image.format, "-O", "qcow2", image.path, draft)
            with contextlib.suppress(OSError):  # another build was first, or the file system has no links
                os.link(base, cached)
        with self._writing_atomically(self.path) as draft:
            self._make_overlay(draft, self._size_gb * GIB or image.size)

    def fit(self) -> None:
        """Resize the existing disk to the claim's size. Growing cannot be undone, so a copy is kept for a revert."""
        size = qcow2_size(self.path) if self.path.exists() else None
        if size is None:
            raise DriverError("the instance's disk is not on this node")
        if size > self._size_gb * GIB and (earlier := self._pre_resize_copy()):
            earlier.rename(self.path)
        elif size < self._size_gb * GIB:
            if not self._is_copy:
                with self._writing_atomically(self.folder / f"before-{size // GIB}") as draft:
                    shutil.copyfile(self.path, draft)
            self._qemu_img("resize", "-f", "qcow2", self.path, f"{self._size_gb}G")

    def discard_revert_copy(self) -> None:
        """Delete the copy kept for a revert to this claim, which is being dropped while the disk stays."""
        if earlier := self._pre_resize_copy():
            earlier.unlink(missing_ok=True)

    def expect(self) -> None:
        """Create empty files for the source node to fill, so that they have this node's owner and mode."""
        _make_folders(self._root, self.folder)
        for path in (self.folder / BASE, self.path):
            if not path.exists():
                with self._writing_atomically(path) as draft:
                    draft.touch()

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
        for cached in self._cache.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if cached.stat().st_nlink == 1:
                    cached.unlink()

    def _pre_resize_copy(self) -> Path | None:
        """The pre-resize copy of this claim's disk. A claim with no disk size had its image's, so any size matches."""
        return next(self.folder.glob(f"before-{self._size_gb or '*'}"), None)

    def _make_overlay(self, path: Path, size: int) -> None:
        self._qemu_img("create", "-f", "qcow2", "-u", "-b", BASE, "-F", "qcow2", path, str(size))

    @contextlib.contextmanager
    def _writing_atomically(self, path: Path) -> Iterator[Path]:
        draft = self.folder / "draft"
        try:
            yield draft
            draft.chmod(0o660)
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)

    def _qemu_img(self, *arguments: str | Path) -> None:
        subprocesses.run("qemu-img", *arguments, timeout_s=self._timeout_s)


def _make_folders(*folders: Path) -> None:
    """QEMU runs as another user, and must be able to pass through them whatever the agent's umask is."""
    for folder in folders:
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o2771)
