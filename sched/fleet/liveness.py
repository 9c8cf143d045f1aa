"""Keeps the scheduler's own outages from counting against nodes."""

from msgspec.structs import replace

from roost.sched.ledger.cache import Cache


def discount_outage(cache: Cache, since: float, now: float) -> None:
    """Move heartbeats forward by the scheduler's outage from `since` to `now`, so that it marks no node down."""
    for heartbeat in [heartbeat for heartbeat in cache.heartbeats.values() if heartbeat.heard_at <= since]:
        cache.put(replace(heartbeat, heard_at=heartbeat.heard_at + now - since))
