"""The one source of randomness and of time, and the record of what happened."""

import random
from collections import Counter


class Crash(BaseException):
    """The process that is running dies here. No handler of Roost's catches it."""


class Violation(BaseException):
    """A promise is broken."""


class Chance(random.Random):
    """`rates` has the probability of each fault. Without an entry, a fault never happens."""

    def __init__(self, seed, say=None):
        super().__init__(seed)
        self.rates = {}
        self.seen = Counter()
        self.elapsed = 0.0
        self.skew = {}
        """How far each process's wall clock is out."""
        self._say = say

    def strikes(self, fault, *details):
        rate = self.rates.get(fault)
        if not rate or self.random() >= rate:
            return False
        self.note(fault, *details)
        return True

    def note(self, what, *details):
        self.seen[what] += 1
        self.say(what, *details)

    def say(self, *words):
        if self._say:
            self._say(f"{self.elapsed:7.1f} {' '.join(map(str, words))}")

    def wall_clock(self, process):
        return 1e9 + self.elapsed + self.skew.get(process, 0)

    def new_id(self):
        digits = f"{self.getrandbits(128):032x}"
        return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def require(condition, complaint, *details):
    if not condition:
        raise Violation(" ".join(map(str, (complaint, *details))))
