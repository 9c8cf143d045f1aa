"""Numbers the distinct node states (free capacity and traits), so that nodes in the same state are valued once."""

from typing import NamedTuple

import numpy as np

from roost.sched.ledger.hosts import Follows, Hosts, HostState, Rows, Vector

MAX_DEVICES = 16
"""The most devices tracked for one resource class on a node. Any more, the emptiest, count as part of the root."""
FIRST_SIZE = 16_384


class _State(NamedTuple):
    free: dict[str, tuple[int, ...]]
    traits: frozenset[str]


class NodeStates:
    """State numbers stay below `size`. Numbers of states that no node is in are reused, and `era` then changes."""

    def __init__(self, hosts: Hosts) -> None:
        self.hosts = hosts
        self.size = FIRST_SIZE
        self.era = 0
        self._numbers: dict[object, int] = {}
        self._states: dict[int, _State] = {}
        self._of_row: dict[int, int] = {}
        self._spare = list(reversed(range(self.size)))
        self._free: dict[str, Vector] = {}
        self._trait_sets: dict[frozenset[str], frozenset[str]] = {}

    def of_nodes(self) -> Rows:
        return self.hosts.column(self, self._number, np.intp, Follows.CLAIMS)

    def free(self, name: str) -> Vector:
        """One row for each state: the free amount of a resource class on the root provider, then on each device."""
        if name not in self._free:
            self._free[name] = np.zeros((self.size, 1))
            for number, state in self._states.items():
                self._write(name, number, state)
        return self._free[name]

    def traits(self, number: int) -> frozenset[str]:
        return self._states[number].traits

    def _number(self, host: HostState) -> int:
        free, traits = _left_on(host)
        traits = self._trait_sets.setdefault(traits, traits)
        key = (*free.items(), traits)
        number = self._numbers.get(key)
        if number is None:
            if not self._spare:
                self._sweep()
            number = self._numbers[key] = self._spare.pop()
            state = self._states[number] = _State(free, traits)
            for name in self._free:
                self._write(name, number, state)
        self._of_row[host.row] = number
        return number

    def _write(self, name: str, number: int, state: _State) -> None:
        amounts, table = state.free.get(name, ()), self._free[name]
        if len(amounts) > table.shape[1]:
            table = self._free[name] = np.pad(table, ((0, 0), (0, len(amounts) - table.shape[1])))
        table[number] = amounts + (0,) * (table.shape[1] - len(amounts))

    def _sweep(self) -> None:
        live = set(self._of_row.values())
        self._numbers = {key: number for key, number in self._numbers.items() if number in live}
        self._states = {number: self._states[number] for number in live}
        self._trait_sets = {state.traits: state.traits for state in self._states.values()}
        self.size = max(self.size, 2 * len(live))
        self._spare = [number for number in reversed(range(self.size)) if number not in live]
        self._free = {}
        self.era += 1


def _left_on(host: HostState) -> _State:
    cache, root = host.cache, host.provider
    free: dict[str, tuple[int, ...]] = {name: (max(0, cache.free(root, name)),) for name in root.inventories}
    traits = frozenset(root.traits)
    devices: dict[str, list[int]] = {}
    for provider in host.tree:
        if provider is not root:
            if provider.traits:
                traits = traits.union(provider.traits)
            for name in provider.inventories:
                if (left := cache.free(provider, name)) > 0:
                    devices.setdefault(name, []).append(left)
    for name, amounts in devices.items():
        amounts.sort()
        free[name] = (sum(free.get(name, ())) + sum(amounts[MAX_DEVICES:]), *amounts[:MAX_DEVICES])
    return _State(free, traits)
