"""The waiting requests as columns, so that finding those which could use some room takes no loop over them."""

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost.common.resources import Amounts
from roost.common.sharing.quotas import INSTANCES
from roost.sched.ledger.projects import Account
from roost.sched.ledger.records import WaitingRequest

Places = NDArray[np.intp]
"""Some rows of the line's columns."""

_FIRST_SIZE = 16


class WaitingLine:
    """A request has a row unless it is `ready`. Rows are in no order, and are reused."""

    def __init__(self) -> None:
        self.of_claim: dict[str, WaitingRequest] = {}
        self.ready: dict[str, WaitingRequest] = {}
        self.preempting: dict[str, WaitingRequest] = {}
        self.in_group: dict[str, set[str]] = {}
        self.instances_of = Counter[str]()
        self.bytes_of = Counter[str]()
        """By project, like `instances_of`."""
        self.wanted: dict[Account, Counter[str]] = {}
        """What all of an account's requests come to, by resource class and `instances`."""
        self.near_quota: set[Account] = set()
        """The accounts that may have a row marked `over_quota`."""
        self.place_of: dict[str, int] = {}
        self.last_arrival = 0.0
        self.version = 0
        self._clear_columns()

    def __len__(self) -> int:
        return len(self.place_of)

    def at(self, place: int | np.intp) -> WaitingRequest:
        record = self._records[place]
        assert record is not None, "a spare row passed a mask"
        return record

    def places_of(self, account: Account) -> Places:
        """The rows of an account's requests, other than those that are preempting."""
        project, preemptible = account
        if project not in self.project_numbers:
            return np.empty(0, np.intp)
        own: Places = (self.in_line & (self.project == self.project_numbers[project])).nonzero()[0]
        return own.compress(self.preemptible.take(own) == preemptible)

    def total(self, name: str, places: Places) -> NDArray[np.float64]:
        """How much of a resource class, or how many `instances`, each of these requests takes in all."""
        counts = self.count.take(places)
        if name == INSTANCES:
            return counts
        return counts * self.amounts[name].take(places) if name in self.amounts else np.zeros(len(places))

    def at_least(self, amounts: Amounts, places: Places) -> NDArray[np.bool_]:
        """Which of these requests take as much for each instance, of every one of these classes."""
        found = np.ones(len(places), np.bool_)
        for name, amount in amounts.items():
            found &= self.amounts[name].take(places) >= amount if name in self.amounts else False
        return found

    def first_of(self, places: Places) -> int:
        """The earliest of those with the highest priority."""
        priorities = self.priority.take(places)
        highest = places.compress(priorities == priorities.max())
        return int(highest[self.since.take(highest).argmin()])

    def change(self, old: WaitingRequest | None, new: WaitingRequest | None) -> None:
        """Called by the cache."""
        self.version += 1
        if old:
            self._remove(old)
        if new:
            self._add(new)

    def _add(self, record: WaitingRequest) -> None:
        request = record.request
        self.of_claim.update(dict.fromkeys(request.claims, record))
        self.last_arrival = max(self.last_arrival, record.since)
        if record.ready:
            self.ready[record.id] = record
            return
        if record.preempting:
            self.preempting[record.id] = record
        self.instances_of[request.project] += len(request.instances)
        self.bytes_of[request.project] += record.size
        self._count_wanted(record, +1)
        if request.group:
            self.in_group.setdefault(request.group.id, set()).add(record.id)
        if not self._spare:
            self._grow()
        place = self.place_of[record.id] = self._spare.pop()
        self._records[place] = record
        self.in_line[place], self.untried[place] = not record.preempting, True
        self.may_fit[place] = self.over_quota[place] = self.cannot_hold[place] = False
        self.priority[place], self.since[place] = request.terms.precedence, record.since
        self.count[place], self.time_limit[place] = len(request.instances), request.terms.time_limit or math.inf
        self.preemptible[place], self.preempts[place] = request.terms.preemptible, request.preempts
        self.kind[place], self.constraints[place], self.reach[place] = record.kind, record.constraints, 0
        self.project[place] = self.project_numbers.setdefault(request.project, len(self.project_numbers))
        for name, amount in record.amounts.items():
            if name not in self.amounts:
                self.amounts[name] = np.zeros(len(self._records))
            self.amounts[name][place] = amount
            self._users_of_class[name] += 1

    def _remove(self, record: WaitingRequest) -> None:
        request = record.request
        for claim in request.claims:
            if self.of_claim.get(claim) is record:
                del self.of_claim[claim]
        if self.ready.pop(record.id, None):
            return
        self.preempting.pop(record.id, None)
        self.instances_of[request.project] -= len(request.instances)
        self.bytes_of[request.project] -= record.size
        self._count_wanted(record, -1)
        if not self.instances_of[request.project]:
            del self.instances_of[request.project], self.bytes_of[request.project]
        if request.group:
            self.in_group[request.group.id].remove(record.id)
            if not self.in_group[request.group.id]:
                del self.in_group[request.group.id]
        place = self.place_of.pop(record.id)
        self._records[place] = None
        self.in_line[place] = self.untried[place] = self.may_fit[place] = False
        self._spare.append(place)
        for name in record.amounts:
            self.amounts[name][place] = 0
            self._users_of_class[name] -= 1
            if not self._users_of_class[name]:
                del self.amounts[name], self._users_of_class[name]
        if not self.place_of and len(self._records) > _FIRST_SIZE:
            self._clear_columns()

    def _count_wanted(self, record: WaitingRequest, sign: int) -> None:
        request = record.request
        account, count = (request.project, request.terms.preemptible), sign * len(request.instances)
        wanted = self.wanted.setdefault(account, Counter())
        wanted.update({name: count * amount for name, amount in (record.amounts | {INSTANCES: 1}).items()})
        if not wanted[INSTANCES]:
            del self.wanted[account]

    def _clear_columns(self) -> None:
        def column(dtype: type) -> NDArray[Any]:
            return np.zeros(0, dtype)

        self._records: list[WaitingRequest | None] = []
        self._spare: list[int] = []
        self._users_of_class = Counter[str]()
        self.project_numbers: dict[str, int] = {}
        self.amounts: dict[str, NDArray[np.float64]] = {}
        """For each instance, by resource class."""
        self.in_line = column(bool)
        """The row has a request, and that is not preempting."""
        self.priority, self.since, self.count, self.time_limit = (column(float) for _ in range(4))
        self.preemptible, self.preempts = column(bool), column(bool)
        self.project, self.kind, self.constraints = column(np.intp), column(np.int64), column(np.int64)
        # The dispatcher's notes. They are not stored, and a new row starts with none.
        self.untried = column(bool)
        """It is to be tried even if no node gains room."""
        self.may_fit = column(bool)
        """A node has gained room, and has enough for one of its instances."""
        self.over_quota = column(bool)
        self.cannot_hold = column(bool)
        """The nodes that are left to it would not have the room, even if they were empty."""
        self.reach = column(np.intp)
        """The number of the mask of nodes that it could ever use, or 0 for all."""

    def _grow(self) -> None:
        size = len(self._records)
        extra = max(_FIRST_SIZE, size // 4)
        self._records.extend([None] * extra)
        self._spare = list(reversed(range(size, size + extra)))
        for columns in (vars(self), self.amounts):
            columns.update({k: np.pad(v, (0, extra)) for k, v in columns.items() if isinstance(v, np.ndarray)})
