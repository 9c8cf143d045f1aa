"""Runs the manual's shell lines in a folder that stands for the whole machine."""

import os
import re
import subprocess

from tests.rig.deployment import BIN


class Shell:
    """Each run is a new bash, which stops at the first failure. What one exports, the next has."""

    def __init__(self, root):
        self.root, self.folder = root, root / "home"
        self.folder.mkdir(parents=True)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("ROOST_", "OS_"))}
        self.env["PATH"] = f"{root}/stand-ins:{BIN}:{os.environ['PATH']}"

    def rooted(self, text):
        """With each absolute path moved below the root."""
        return re.sub(r"""(?<![^\s="'])/(?=\w)""", f"{self.root}/", text)

    def write(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def stand_in(self, name, line):
        self.write(f"stand-ins/{name}", f"#!/bin/sh\n{line}\n").chmod(0o755)

    def run(self, lines, typed=""):
        """Returns what they print. `typed` answers prompts, since there is no terminal."""
        done = self._bash(lines, typed, subprocess.PIPE)
        assert done.returncode == 0, f"{lines}\n{done.stdout}{done.stderr}"
        return done.stdout

    def attempt(self, lines):
        """Returns the exit status, and both streams as one text."""
        done = self._bash(lines, "", subprocess.STDOUT)
        return done.returncode, done.stdout

    def _bash(self, lines, typed, stderr):
        exported = self.root / "exported"
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", f'{self.rooted(lines)}\nenv -0 > "$0"', exported],
            input=typed,
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
        )
        if done.returncode == 0:
            self.env = dict(entry.split("=", 1) for entry in exported.read_text().split("\0") if entry)
        return done
