"""Backs up and restores a database with the programs of docs/how-to/restore.md."""

import contextlib
import sqlite3
import subprocess
from pathlib import Path

import sqlalchemy as sa


class Backup:
    """One dump, in the file `path`, of the SQLite, PostgreSQL or MariaDB database at `url`."""

    def __init__(self, url, path):
        self._url, self._parts, self._path = url, sa.make_url(url), path
        self._kind = self._parts.get_backend_name()

    def take(self):
        if self._kind == "sqlite":
            copy_sqlite(self._parts.database, self._path)
        elif self._kind == "postgresql":
            _run(_postgresql("pg_dump"), "--format=custom", f"--file={self._path}", self._url)
        else:
            _run("mariadb-dump", *self._login(), "--single-transaction", f"--result-file={self._path}")

    def restore(self):
        if self._kind == "sqlite":
            copy_sqlite(self._path, self._parts.database)
        elif self._kind == "postgresql":
            _run(_postgresql("pg_restore"), "--clean", "--single-transaction", f"--dbname={self._url}", self._path)
        else:
            _run("mariadb", *self._login(), given=self._path.read_bytes())

    def _login(self):
        url = self._parts
        return "--no-defaults", f"-h{url.host}", f"-P{url.port}", f"-u{url.username}", f"-p{url.password}", url.database


def _postgresql(program):
    """Of the same version as the private server."""
    return max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).with_name(program)


def _run(*command, given=b""):
    done = subprocess.run(command, input=given, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr.decode()[-2000:]}")


def copy_sqlite(source, target):
    with contextlib.closing(sqlite3.connect(source)) as one, contextlib.closing(sqlite3.connect(target)) as two:
        one.backup(two)
