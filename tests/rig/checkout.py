"""A copy of the checkout to install from, since building leaves files in the source."""

import os
import shutil
import subprocess
import sys
import sysconfig

from tests.rig.needs import ROOT


def copy_checkout(target):
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


def borrowing_venv(folder):
    """Makes a venv with this environment's libraries but without Roost, and returns its bin folder."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    # A folder named in a .pth file brings none of its own .pth files, so the editable install stays out of sight.
    borrowed = [path for path in sys.path if path.endswith("site-packages")]
    libraries = folder / os.path.relpath(sysconfig.get_path("purelib"), sys.prefix)
    (libraries / "borrowed.pth").write_text("\n".join(borrowed))
    return folder / "bin"
