"""The time in which this scheduler could not hear the nodes, since its broker or its database was away."""

from roost.common.logs import Clock, Outage


class Deafness:
    """Outages that overlap count as one, until it has been forgiven."""

    def __init__(self, broker: Outage, clock: Clock) -> None:
        self._broker = broker
        self._clock = clock
        self._last_noted = broker.last
        self._since: float | None = None
        self._until: float | None = None
        """None while the database is away, or may be."""

    def database_failed(self, since: float) -> None:
        self._since, self._until = min(since, self._since or since), None

    def to_forgive(self, reports_wait: bool) -> tuple[float, float] | None:
        """The start and end of the time to forgive, should the database answer now.

        Messages can arrive before the probe finds the broker back, and forgiveness must come first: a request would
        find every node down, and a report would move the settled time.
        """
        lasting_since, last = self._broker.since, self._broker.last
        if last and last is not self._last_noted:
            self._last_noted = last
            if self._since is None or self._until is not None:
                self._until = last[1]
            self._since = min(last[0], self._since or last[0])
        if lasting_since is None:
            return None if self._since is None else (self._since, self._until or self._clock.time())
        if reports_wait or self._broker.recovering:
            return min(lasting_since, self._since or lasting_since), self._clock.time()
        return None

    def forgiven(self) -> None:
        self._since = self._until = None

    def hearing_at(self) -> float | None:
        """The last time at which this scheduler is known to have been hearing, or None if it has an outage."""
        if self._broker.since is not None or self.to_forgive(reports_wait=False):
            return None
        return self._broker.confirmed_at or self._clock.time()
