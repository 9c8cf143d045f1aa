"""When a node that is down is left alone (rule 34)."""

import bisect
import math
from collections.abc import Sequence

from roost.common.logs import Clock, Outage
from roost.common.planning.recovery import SilentNode, SilentNodes
from roost.conductor.recovery.settings import RecoverySettings


class Brake:
    """Many nodes that fall silent together have more likely lost a switch, or Roost, than their power."""

    def __init__(self, silent: SilentNodes, settings: RecoverySettings) -> None:
        self._settings, self._fleet_size = settings, silent.fleet_size
        self._silences = sorted(node.silent_s for node in silent.nodes if not node.disabled)

    def why_held(self, node: SilentNode) -> str | None:
        within, most = self._settings.together_within, self._settings.max_silent
        first = bisect.bisect_left(self._silences, node.silent_s - within)
        together = bisect.bisect_right(self._silences, node.silent_s + within) - first
        if together > most:
            return f"the brake holds: more than {most} nodes have fallen silent together"
        if together > max(1, self._fleet_size / 2):
            return "the brake holds: most nodes have fallen silent together"
        return None


class Calm:
    """How long a conductor has had its broker, its database and a scheduler. Until it starts, it has had none."""

    def __init__(self, outages: Sequence[Outage], clock: Clock) -> None:
        self._outages, self._clock = outages, clock
        self._ended = [each.last for each in outages]
        self._since = math.inf

    def interrupt(self) -> None:
        self._since = math.inf

    def seconds(self) -> float:
        """Call it when all three have just answered."""
        ended, now = [each.last for each in self._outages], self._clock.monotonic()
        if ended != self._ended or any(each.since for each in self._outages):
            self._ended, self._since = ended, math.inf
        self._since = min(self._since, now)
        return now - self._since
