"""Runs the operator's command for each node of a wave, side by side."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Generator, Mapping, Sequence

from roost.common.errors import quoted

GRACE_S = 5.0


def for_node(command: Sequence[str], node: str) -> list[str]:
    return [word.replace("{node}", node) for word in command]


def run_commands(
    commands: Mapping[str, Sequence[str]], timeout_s: float | None
) -> Generator[tuple[str, str | None], None, None]:
    """Yields each key with why its command failed, or None. Closing the iterator ends the commands that still run.

    Their output goes to standard error, and they cannot read the terminal.
    """
    running, end = {}, time.monotonic() + timeout_s if timeout_s else None
    try:
        for key, words in commands.items():
            try:
                running[key] = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=sys.__stderr__)
            except OSError as error:
                yield key, f"cannot run {quoted(words[0])}: {error.strerror}"
        for key, process in running.items():
            try:
                status = process.wait(end and max(0, end - time.monotonic()))
            except subprocess.TimeoutExpired:
                yield key, f"did not end within {timeout_s:g} s"
            else:
                yield key, f"ended with status {status}" if status else None
    finally:
        for process in running.values():
            process.terminate()
        for process in running.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_S)
            process.kill()
