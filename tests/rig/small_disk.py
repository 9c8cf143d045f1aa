"""A small file system that a test can fill, and database servers that keep their files on one."""

import contextlib
import errno
import os
import subprocess

from tests.rig.needs import need
from tests.rig.servers import MariaDB, PostgreSQL


class SmallDisk:
    """A context manager that mounts it on an empty folder."""

    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        self._folder.mkdir(exist_ok=True)
        mount = ["mount", "-t", "tmpfs", "-o", "size=300m,mode=755", "roost-test", self._folder]
        need(subprocess.run(mount, capture_output=True).returncode == 0, "a mount command that may mount tmpfs")
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self._folder], check=True)

    @contextlib.contextmanager
    def full(self):
        with open(self._folder / "filler", "wb", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(2**20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
        try:
            yield
        finally:
            os.unlink(filler.name)


class _OnSmallDisk:
    disk = None

    def prepare(self):
        self.disk = SmallDisk(self.folder).__enter__()
        super().prepare()

    def __exit__(self, *_):
        if self.disk:
            self.disk.__exit__()  # lazily, so it goes when the server has stopped
        super().__exit__()


class SmallPostgreSQL(_OnSmallDisk, PostgreSQL):
    pass


class SmallMariaDB(_OnSmallDisk, MariaDB):
    pass
