"""What a test needs from the machine. Without it the test is skipped, except in CI, where it fails."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return present


def peer(name):
    """The bin folder of the venv that `make test-long` makes from tests/peers/NAME.txt."""
    folder = ROOT / ".peers" / name / "bin"
    need(folder.exists(), f"the {name} peer (make test-long)")
    return folder
