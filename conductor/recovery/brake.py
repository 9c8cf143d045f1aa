"""When a node that is down is left alone (rule 34)."""

import bisect
import math
from collections.abc import Sequence

from msgspec.structs import replace

from roost.common.logs import Clock, Outage
from roost.common.planning.recovery import SilentNode, SilentNodes
from roost.conductor.recovery.cases import RecoveryCase, RecoveryCases
from roost.conductor.recovery.settings import RecoverySettings

BRAKE_HOLDS = "the brake holds"
RATE_LIMIT_HOLDS = "the rate limit holds"


class Brake:
    """It is made afresh for each look at the fleet."""

    def __init__(
        self, silent: SilentNodes, cases: RecoveryCases, settings: RecoverySettings, now: float, calm_s: float
    ) -> None:
        self._settings, self._fleet_size, self._now, self._calm_s = settings, silent.fleet_size, now, calm_s
        recovered = {key: now - case.silent_at for key, case in cases.by_node.items() if case.is_counted}
        self._silences = sorted((recovered | {n.id: n.silent_s for n in silent.nodes if not n.disabled}).values())
        self._powered_off = cases.powered_off(now)
        braked = sum(bool(self.why_together(node)) for node in silent.nodes if not node.disabled)
        self.cases = replace(cases, braked=braked, eased_at=now if braked < cases.braked else cases.eased_at)
        """With what the next look must remember."""

    def why_together(self, node: SilentNode) -> str | None:
        """Many nodes that fall silent together have more likely lost a switch, or Roost, than their power."""
        within, most = self._settings.together_within, self._settings.max_silent
        first = bisect.bisect_left(self._silences, node.silent_s - within)
        together = bisect.bisect_right(self._silences, node.silent_s + within) - first
        if together > most:
            return f"{BRAKE_HOLDS}: more than {most} nodes have fallen silent together"
        if together > max(1, self._fleet_size / 2):
            return f"{BRAKE_HOLDS}: most nodes have fallen silent together"
        return None

    def why_not_now(self, case: RecoveryCase) -> str | None:
        settings, eased_at = self._settings, self.cases.eased_at
        if not (case.is_counted or case.is_fencing) and self._powered_off >= settings.max_per_hour:
            return f"{RATE_LIMIT_HOLDS}: {settings.max_per_hour} nodes have been powered off within an hour"
        if eased_at is not None and abs(self._now - eased_at) < settings.settle_time:
            return f"{BRAKE_HOLDS}: nodes that fell silent together are coming back"
        if self._calm_s < settings.settle_time:
            return "a conductor has just started, or been without its broker, its database or a scheduler"
        return None

    def count(self, case: RecoveryCase) -> None:
        """Its node is about to be powered off."""
        self._powered_off += not (case.is_counted or case.is_fencing)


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
