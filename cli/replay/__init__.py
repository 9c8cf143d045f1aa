"""Replays traces against fleets with the scheduler's own decision code, and no daemon."""
