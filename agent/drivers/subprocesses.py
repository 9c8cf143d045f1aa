"""Runs a program for a driver: with no shell, and within a time limit."""

import subprocess
from pathlib import Path

from roost.agent.drivers.base import DriverError


def run(program: str, *arguments: str | Path, timeout_s: float) -> str:
    """Return the program's stdout. On failure, raise `DriverError` with the last line of its stderr."""
    what = f"{program} {arguments[0]}"
    try:
        done = subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise DriverError(f"{what} did not finish within {timeout_s:g} s") from None
    except OSError as error:
        raise DriverError(f"cannot run {program}: {error.strerror}") from None
    if done.returncode:
        last_error = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise DriverError(f"{what} failed: {last_error[:500]}")
    return done.stdout
