"""What every part of a running scheduler shares."""

import random
from dataclasses import dataclass, field

from roost.sched.loop import Loop
from roost.sched.policy import Policy


@dataclass
class Core:
    loop: Loop
    policy: Policy
    """Replaced by a reload."""
    chance: random.Random = field(default_factory=random.Random)
