"""Counts verdicts, and compares them with the list of known failures."""

import tomllib
from collections import Counter, defaultdict
from pathlib import Path

VERDICTS = ("passed", "failed", "skipped")


def known_failures(*, stock=False):
    """For each test that is known to fail, a text that its output has if it fails for the known reason."""
    causes = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())["cause"]
    return {test: each["shows"] for each in causes if each["kind"] == "fixtures" or not stock for test in each["tests"]}


class Tally:
    def __init__(self, known):
        self.surprises = []
        self._known = known
        self._sets = defaultdict(Counter)

    def expect(self, names, tests):
        """`tests` are all that Nova has under these names."""
        for listed in sorted(self._known.keys() - set(tests)):
            if any(listed.startswith(f"{name}.") for name in names):
                self.surprises.append(f"is listed, but Nova has no such test: {listed}")

    def add(self, test, verdict, output):
        parts = test.split(".")
        self._sets[".".join(parts[: 2 if parts[0] == "libvirt" else 1])][verdict] += 1
        if test in self._known and verdict != "failed":
            self.surprises.append(f"is listed, but {verdict}: {test}")
        elif test not in self._known and verdict == "failed":
            self.surprises.append(f"failed, and is not listed: {test}")
        elif test in self._known and self._known[test] not in output:
            self.surprises.append(f"failed, but not for the listed reason: {test}")

    def summary(self):
        for name, counts in {**self._sets, "in all": sum(self._sets.values(), Counter())}.items():
            yield f"{name}: " + ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)
        yield from self.surprises
