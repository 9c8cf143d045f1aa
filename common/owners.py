"""Who serves a node, for agents that can stand in for each other."""

from roost.common.wire import Value


class Owner(Value, frozen=True):
    epoch: int
    """The last that was granted, or 0."""
    agent: str = ""
    """Empty if the ledger has no such node."""
    seq: int = 0
    """Of the last snapshot in this epoch. It rises for as long as the agent reports."""
    interval_s: float = 0
