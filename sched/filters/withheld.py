"""Rejects a node that has enough only by counting hardware which it holds back, and says who holds it.

Fitting would find the same, but node by node, and a change of configuration often reaches every node at once.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np

from roost.common.shape import Shape
from roost.sched.filters.base import Filter, Rule, always
from roost.sched.filters.capacity import free_with_pools
from roost.sched.filters.numa import memory_and_cell_rules, or_current_nodes
from roost.sched.fitting.usable import usable_on, why_held_back
from roost.sched.ledger.hosts import Follows, Hosts, HostState, Mask, Vector
from roost.sched.request import Ask


class WithheldHardware(Filter):
    always_at = 85

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        if not hosts.withholding.by_node():
            return
        concerned, enough = np.zeros(hosts.size, np.bool_), np.ones(hosts.size, np.bool_)
        for name, amount in ask.shape.totals.items():
            holding = hosts.where(("holds back", name), partial(_holds_back, name), Follows.CLAIMS)
            if holding.any():
                concerned |= holding
                lost = hosts.column(("held back", name), partial(_held_back, name), follows=Follows.CLAIMS)
                enough &= ~holding | (free_with_pools(hosts, name) - lost >= amount)
        if not concerned.any():
            return
        # These rules count what is held back as taken, but cannot say why it is.
        for rule in memory_and_cell_rules(hosts, ask):
            enough &= ~concerned | rule.passes
        yield Rule(
            "hardware held back",
            or_current_nodes(hosts, ask, enough),
            lambda host: why_held_back(host, ask.shape),
            always,
            room=partial(_room, hosts, ask.shape, concerned),
        )


def _holds_back(name: str, host: HostState) -> bool:
    return (withheld := host.withheld) is not None and name in withheld.classes


def _held_back(name: str, host: HostState) -> int:
    if not _holds_back(name, host):
        return 0
    usable = usable_on(host)
    return host.free(name) - sum(max(0, usable(provider, name)) for provider in host.tree)


def _room(hosts: Hosts, shape: Shape, concerned: Mask) -> Vector:
    """A shape of several groups needs no limit here, since it is counted by fitting."""
    room = np.full(hosts.size, np.inf)
    for host in map(hosts.at, concerned.nonzero()[0]) if len(shape.groups) == 1 else ():
        usable, providers = usable_on(host), [*host.tree, *host.pools]
        room[host.row] = min(
            sum(max(0, usable(provider, name)) // amount for provider in providers)
            for name, amount in shape.totals.items()
            if _holds_back(name, host)
        )
    return room
