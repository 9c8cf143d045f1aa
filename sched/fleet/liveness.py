"""Keeps the scheduler's own outages from counting against nodes."""

from msgspec.structs import replace

from roost.sched.ledger.cache import Cache


def forgive_silence(cache: Cache, since: float, now: float) -> None:
    """The scheduler could hear nobody from `since` until `now`, so that time counts against no node."""
    for heartbeat in [heartbeat for heartbeat in cache.heartbeats.values() if heartbeat.heard_at <= since]:
        cache.put(replace(heartbeat, heard_at=heartbeat.heard_at + now - since))
