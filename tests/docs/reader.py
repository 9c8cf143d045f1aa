"""Follows a how-to: types each command of the page, and compares what it prints with what the page shows."""

import io
import os
import re
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

from roost.cli.main import main
from tests.docs import pages


def roost_in_process(shell):
    """For `Reader.programs`: the `roost` command, without the time that a new Python takes to start."""

    def roost(*words):
        env = {name: value for name, value in shell.env.items() if name.startswith("ROOST_") or name == "PATH"}
        with mock.patch.dict(os.environ, env), redirect_stdout(io.StringIO()) as out, redirect_stderr(out):
            return main(words), out.getvalue()

    return roost


class Reader:
    """A context manager, which fails at its end if a command of the page was left out.

    `ours` maps text of the page, such as a host or a placeholder, to what stands for it in the test. `programs` maps a
    program's name to a function that takes its place: that gets the words as bash has expanded them, and may return an
    exit status and the output.
    """

    def __init__(self, name, shell, ours=None, **programs):
        self.page, self.shell, self.ours, self.programs = f"docs/how-to/{name}.md", shell, ours or {}, programs
        self._left = pages.steps(self.page)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        assert failure or not self._left, f"no test runs these commands of {self.page}: {self._left}"

    def through(self, words, status=0):
        """Runs the commands up to the next that has these words, and returns what that one prints."""
        while words not in self._left[0].command:
            self.run(self._left.pop(0))
        return self.run(self._left.pop(0), status)

    def take(self, words):
        """The next step that has these words, for the test to run in its own way or time."""
        self._left.remove(step := next(step for step in self._left if words in step.command))
        return step

    def run(self, step, status=0):
        ended, printed = self.attempt(step.command)
        assert ended == status, f"{step.command}\n{printed}"
        assert pages.shows(self.localised(step.shown), printed), f"{step.command}\n{printed}"
        return printed

    def attempt(self, command):
        """The exit status, and what a terminal would show."""
        name = command.split()[0]
        if name not in self.programs:
            return self.shell.attempt(self.localised(command))
        return self.programs[name](*self.words(command)[1:]) or (0, "")

    def words(self, command):
        return self.shell.run(f"printf '%s\\0' {self.localised(command)}").split("\0")[:-1]

    def localised(self, text):
        if not self.ours:
            return text
        return re.sub("|".join(map(re.escape, self.ours)), lambda match: str(self.ours[match[0]]), text)

    def settings(self, word):
        """The options, by section, of the page's `ini` block that has this word."""
        text = self.shell.rooted(self.localised(pages.block_with(self.page, word, "ini")))
        sections = re.findall(r"(?m)^\[(\w+)\]\n([^\[]*)", text)
        return {name: dict(re.findall(r"(?m)^(\w+) = (.*)", body)) for name, body in sections}
