"""What a filter is. It turns a request into rules, and each rule is a mask over all nodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from oslo_config import cfg

from roost.common.errors import quoted
from roost.common.options import Options
from roost.common.resources import Amounts
from roost.sched.ledger.hosts import Hosts, HostState, Mask, Vector
from roost.sched.request import Ask


@dataclass(slots=True)
class Rule:
    """Only `passes` is needed to decide. The rest is called to explain a refusal."""

    name: str
    passes: Mask
    why: Callable[[HostState], str]
    """For a node that fails, words that follow its name: "is short of 512 MEMORY_MB"."""
    ever: Callable[[], Mask | bool] | None = None
    """The nodes that would pass if all were empty and in service. By default, those that pass now."""
    shortfall: Callable[[], Vector] | None = None
    """How far each node is from passing, from 0 to 1. By default, one that fails is further than 1."""
    room: Callable[[], Vector | float] | None = None
    """How many more of the request each node that passes can take under this rule, whatever other nodes take.
    A rule with no `ever` needs none. One with an `ever` and no `room` makes `roost capacity` place one by one."""
    by_name: bool = False
    """The request itself names the nodes, so one that fails is no near miss, whatever room it has."""
    shortage: Callable[[HostState], Amounts] | None = None
    """For a node that fails, how much it lacks. Unlike `why`, this names no pool, so a tenant of Nova may see it."""


def unlimited() -> float:
    """The `room` of a rule that new instances cannot break, or that only anticipates what fitting checks."""
    return np.inf


def always() -> bool:
    """The `ever` of a rule that depends only on load or on a node being in service."""
    return True


class Filter(ABC):
    """It reads its options once, in the constructor, and changes nothing while it judges."""

    options: ClassVar[Options] = {}
    always_at: ClassVar[int | None] = None
    """For a built-in filter that cannot be turned off, its place in the order."""
    counts_builds = False
    """It looks at builds in progress, so it has no place where they are taken to be instant."""
    idle = False
    """Its options leave it nothing to do, so it is never asked."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.name = type(self).__name__

    @abstractmethod
    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        """No rule, if the request does not concern it. `alive` has the nodes that are still in the running."""


class HostFilter(Filter):
    """A filter that judges one node at a time: simpler to write, and slower."""

    @abstractmethod
    def refuse(self, host: HostState, ask: Ask) -> str | None:
        """Why the node will not do, or None if it will."""

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        passes = np.ones(hosts.size, np.bool_)
        reasons = {}
        for row in np.flatnonzero(alive):
            if (reason := self.refuse(hosts.at(row), ask)) is not None:
                if not isinstance(reason, str):
                    raise TypeError(f"refuse must return a reason or None, not {quoted(reason)}")
                passes[row], reasons[int(row)] = False, reason
        yield Rule(self.name, passes, lambda host: reasons[host.row], always)
