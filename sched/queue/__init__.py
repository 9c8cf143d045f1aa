"""Requests that wait: their order, the room that is held for them, backfill and preemption (rules 27 to 29)."""
