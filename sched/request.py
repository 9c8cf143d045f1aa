"""One instance of a request, as filters, weighers and fitting see it."""

import random
from collections.abc import Collection
from dataclasses import dataclass, field

from roost.common.claims import Claim
from roost.common.requests import Request
from roost.common.shape import Shape
from roost.sched.budget import Budget


@dataclass(slots=True)
class Ask:
    request: Request
    shape: Shape
    instance: str
    now: float
    """The wall clock, used only to tell which nodes have stopped reporting."""
    chance: random.Random
    """The only source of randomness that a decision may use."""
    held: tuple[Claim, ...] = ()
    """The instance's existing claims. While the instance is being placed, the cache shows their resources as free."""
    budget: Budget = field(default_factory=Budget)
    """All instances of a request share one."""
    ahead_of: Collection[str] = ()
    """The holds that do not bind it: its own, and those of requests behind it in the queue."""
