"""A copy of the checkout to install from, since building leaves files in the source."""

import shutil
import subprocess

from tests.rig.needs import ROOT


def copy_checkout(target):
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
