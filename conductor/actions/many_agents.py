"""Asks many agents side by side, and leaves out those that are known to be silent."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from typing import TypeVar

from roost.common.errors import RoostError, Unavailable
from roost.common.views import NodeState, NodeView

T = TypeVar("T")

CALLS_AT_ONCE = 32
MAX_LOST_S = 30.0
"""How long one action may spend on calls that fail, however many agents have died unnoticed."""
SILENT = (NodeState.DOWN, NodeState.FENCED)


def by_agent(nodes: Iterable[NodeView]) -> dict[str, list[NodeView]]:
    """In order of the agents' names."""
    served: dict[str, list[NodeView]] = {}
    for node in (node for node in nodes if node.agent):
        served.setdefault(node.agent, []).append(node)
    return dict(sorted(served.items()))


class ManyAgents:
    """Actions share one, so that together they take few of the bus's senders."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._calls = threading.Semaphore(CALLS_AT_ONCE)

    def ask(self, agents: Mapping[str, Sequence[NodeView]], call: Callable[[str], T]) -> dict[str, T | RoostError]:
        """For each agent, its answer or why it gave none. `agents` has the nodes of each."""
        lost_s: list[float] = []

        def ask_one(agent: str) -> T | RoostError:
            if all(node.state in SILENT for node in agents[agent]):
                return Unavailable(_why_silent(agents[agent]))
            if sum(lost_s) > MAX_LOST_S * CALLS_AT_ONCE:
                return Unavailable("not asked, because too many other agents did not answer")
            with self._calls:
                start = self._monotonic()
                try:
                    return call(agent)
                except RoostError as error:
                    lost_s.append(self._monotonic() - start)
                    return error

        with futures.ThreadPoolExecutor(CALLS_AT_ONCE) as callers:
            return dict(zip(agents, callers.map(ask_one, agents), strict=True))


def _why_silent(nodes: Sequence[NodeView]) -> str:
    if any(node.state is NodeState.DOWN for node in nodes):
        return "down"
    return "fenced; if that was a mistake, `roost node enable` lifts it"
