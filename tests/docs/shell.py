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
        self.env["PATH"] = f"{BIN}:{os.environ['PATH']}"

    def rooted(self, text):
        """With each absolute path moved below the root."""
        return re.sub(r"""(?<![^\s="'])/(?=\w)""", f"{self.root}/", text)

    def write(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def run(self, lines, typed=""):
        """Returns what they print. `typed` answers prompts, since there is no terminal."""
        exported = self.root / "exported"
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", f'{self.rooted(lines)}\nenv -0 > "$0"', exported],
            input=typed,
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            start_new_session=True,
        )
        assert done.returncode == 0, f"{lines}\n{done.stdout}{done.stderr}"
        self.env = dict(entry.split("=", 1) for entry in exported.read_text().split("\0") if entry)
        return done.stdout
