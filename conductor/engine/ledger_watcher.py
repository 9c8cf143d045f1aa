"""Polls the ledger for changes that no workflow waits for: guest power states, and fenced nodes that return or go."""

from collections.abc import Callable, Sequence

from roost.common.chunks import chunks
from roost.common.claims import Power
from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.views import GuestState
from roost.conductor.state.instance import Instance, Phase
from roost.conductor.state.store import InstanceStore, Swap
from roost.conductor.workflows import move, transitions
from roost.conductor.workflows.drop import unpark

BUCKETS = 1024
UNKNOWN = -1
REREAD_PARKED_EVERY = 30


class Watcher:
    """Has no threads. Polling an unchanged fleet costs one small call, however many claims there are."""

    def __init__(
        self,
        store: InstanceStore,
        scheduler: SchedulerClient,
        push: Callable[[Sequence[Instance]], None],
        buckets: int = BUCKETS,
    ) -> None:
        self._store = store
        self._scheduler = scheduler
        self._push = push
        self._digests = [UNKNOWN] * buckets
        self._start = 0
        self._polls = 0
        self._parked_count = 0
        self._parked_nodes: list[str] = []
        """The nodes on which drops are parked."""

    def look(self) -> None:
        self._polls += 1
        self._follow_guests()
        self._unpark_drops()

    def _follow_guests(self) -> None:
        # A change undone before it reaches the ledger leaves the digest as it was, so also reread one bucket per poll.
        self._digests[self._polls % len(self._digests)] = UNKNOWN
        for bucket in self._scheduler.get_guest_changes(Context(), self._digests, self._start):
            self._digests[bucket.index] = bucket.digest if self._apply_power_states(bucket.guests) else UNKNOWN
            self._start = bucket.index + 1

    def _apply_power_states(self, guests: Sequence[GuestState]) -> bool:
        """Apply the guests' power states to their instances. Returns False if the bucket must be read again."""
        by_claim = {guest.claim: guest for guest in guests}
        swaps: list[Swap] = []
        settled = True
        for instance in self._store.get(sorted({guest.instance for guest in guests})):
            seen = [by_claim[where.claim] for where in instance.in_use if where.claim in by_claim]
            home = by_claim.get(instance.home.claim) if instance.home else None
            if instance.state.busy:
                settled &= not seen
            elif instance.move and instance.move.phase is Phase.LOST:
                if any(guest.power in (Power.RUNNING, Power.STOPPED) for guest in seen):
                    swaps.append((instance, move.seek_again(instance)))
            elif home and (found := transitions.home_power(home.power)) is not instance.power:
                if home.at >= instance.power_at:
                    swaps.append((instance, transitions.apply_power_report(instance, found, home.at)))
                else:
                    settled = False
        return self._swap(swaps) and settled

    def _unpark_drops(self) -> None:
        count = self._store.count_parked()
        if count == self._parked_count and self._polls % REREAD_PARKED_EVERY and not self._unfenced(self._parked_nodes):
            return
        parked = self._store.parked()
        nodes = sorted({drop.selection.node for instance in parked for drop in instance.drops})
        back = self._unfenced(nodes)
        self._parked_count, self._parked_nodes = count, nodes
        self._swap([(old, new) for old in parked if (new := unpark(old, back)) != old])

    def _unfenced(self, nodes: Sequence[str]) -> set[str]:
        places = {k: v for some in chunks(nodes) for k, v in self._scheduler.locate_nodes(Context(), some).items()}
        return {node for node in nodes if node not in places or not places[node].fenced}

    def _swap(self, swaps: Sequence[Swap]) -> bool:
        stored = self._store.swap(swaps)
        self._push([new for _, new in stored if new])
        return len(stored) == len(swaps)
