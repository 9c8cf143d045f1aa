"""Polls the ledger for changes that no workflow waits for: guests that die or were lost from the database, and
silent or fenced nodes that return or go.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

from msgspec.structs import replace

from roost.common.chunks import chunks
from roost.common.claims import Power
from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.instances import InstanceState, Operation
from roost.common.names import derive_id
from roost.common.planning.recovery import RECOVERY_USER
from roost.common.views import GuestState, NodeBucket
from roost.conductor.engine.silence import Silence
from roost.conductor.state.instance import Instance, Phase, digest_of
from roost.conductor.state.store import InstanceStore, Swap
from roost.conductor.workflows import move, transitions
from roost.conductor.workflows.drop import unpark, with_unknown_dropped

BUCKETS = 1024
UNKNOWN = -1
REREAD_PARKED_EVERY = 30
WAKE_ALL_EVERY = 150
"""An instance that waits for one node may be helped by news of another, so all are tried now and then."""
SEEK_DISK_S = 60.0
"""How often to ask whether a kept copy has its disk again, as when a pool is mounted. No report says so."""


class Watcher:
    """Has no threads. Polling an unchanged fleet costs two small calls, however many claims there are."""

    def __init__(
        self,
        store: InstanceStore,
        scheduler: SchedulerClient,
        push: Callable[[Sequence[Instance]], None],
        silence: Silence,
        buckets: int = BUCKETS,
    ) -> None:
        self.restarts_guests = False
        """Whether to start a guest again that was running when its host rebooted."""
        self._store = store
        self._scheduler = scheduler
        self._push = push
        self._silence = silence
        self._digests = [UNKNOWN] * buckets
        self._start = 0
        self._polls = 0
        self._parked_count = 0
        self._parked_nodes: list[str] = []
        """The fenced nodes for which drops are parked."""

    def look(self) -> None:
        self._polls += 1
        self._silence.read_node_states()
        self._wake_waiting()
        self._follow_guests()
        self._unpark_drops()

    def _wake_waiting(self) -> None:
        awaited = self._store.awaited()
        standings = self._silence.standings(Context(), (node for node, _ in awaited))
        everyone = self._polls % WAKE_ALL_EVERY == 0
        self._store.wake(sorted({node for node, mark in awaited if everyone or mark != standings[node].mark}))

    def _follow_guests(self) -> None:
        # A change undone before it reaches the ledger leaves the digest as it was, so also reread one bucket per poll.
        self._digests[self._polls % len(self._digests)] = UNKNOWN
        for bucket in self._scheduler.get_guest_changes(Context(), self._digests, self._start):
            self._digests[bucket.index] = bucket.digest if self._apply(bucket) else UNKNOWN
            self._start = bucket.index + 1

    def _apply(self, bucket: NodeBucket) -> bool:
        """Bring the instances in line with the bucket's guests. Returns False if the bucket must be read again."""
        guests: dict[str, list[GuestState]] = {}
        for guest in bucket.guests:
            guests.setdefault(guest.instance, []).append(guest)
        instances = self._store.on_nodes(bucket.nodes)
        instances += self._store.outlines(sorted(guests.keys() - {instance.id for instance in instances}))
        swaps: list[Swap] = []
        behind, settled, nodes = [], True, set(bucket.nodes)
        for instance in self._store.filled(instances):
            own = guests.get(instance.id, [])
            if instance.following:
                settled = False
            elif instance.attempt and instance.in_line and any(each.claim == instance.attempt.claim for each in own):
                swaps.append((instance, instance.with_survey()))  # it was built after the backup was taken
            elif _is_behind(instance, {(each.claim, each.node): each.digest for each in own}, nodes):
                behind.append(instance)
            elif (new := _with_power(instance, own, self._store.clock())) is None:
                settled = False
            elif new is not instance:
                swaps.append((instance, _restarted(instance, new) if self.restarts_guests else new))
        return self._swap(swaps + self._confirmed(behind)) and settled and not behind

    def _confirmed(self, behind: Sequence[Instance]) -> list[Swap]:
        """The bucket was read before the instances, which may have changed since. So read the ledger again."""
        swaps: list[Swap] = []
        for some in chunks(behind):
            found = self._scheduler.find_instance_claims(Context(), [instance.id for instance in some])
            for instance in some:
                claims = found.get(instance.id, [])
                nodes = {where.node for where in instance.in_use}
                if _is_behind(instance, {(where.claim, where.node): digest_of(where) for where in claims}, nodes):
                    deleting = instance.state is InstanceState.DELETING
                    swaps.append(
                        (instance, with_unknown_dropped(instance, claims) if deleting else instance.with_survey())
                    )
        return swaps

    def _unpark_drops(self) -> None:
        count = self._store.count_parked()
        if count == self._parked_count and self._polls % REREAD_PARKED_EVERY and not self._unfenced(self._parked_nodes):
            return
        parked = self._store.parked()
        nodes = {where.node for instance in parked for where in instance.selections}
        back = self._unfenced(sorted(nodes))
        self._parked_count, self._parked_nodes = count, sorted(nodes - back)
        resuming = self._store.filled([each for each in parked if unpark(each, back) != each])
        self._swap([(old, new) for old in resuming if (new := unpark(old, back)) != old])

    def _unfenced(self, nodes: Sequence[str]) -> set[str]:
        places = {k: v for some in chunks(nodes) for k, v in self._scheduler.locate_nodes(Context(), some).items()}
        return {node for node in nodes if node not in places or not places[node].fenced}

    def _swap(self, swaps: Sequence[Swap]) -> bool:
        stored = self._store.swap(swaps)
        self._push([new for _, new in stored if new])
        return len(stored) == len(swaps)


def _restarted(old: Instance, new: Instance) -> Instance:
    """The start is an order like any other, so it goes only to the claim that is still the instance's home."""
    if not (old.power is Power.RUNNING and new.state is InstanceState.STOPPED and new.ending.host_rebooted):
        return new
    request_id = f"req-{derive_id('restart', new.id, str(new.power_at))}"
    starting = transitions.begin_operation(new, Operation.START, InstanceState.STARTING, request_id)
    return replace(starting, actor=RECOVERY_USER)


def _is_behind(instance: Instance, claims: Mapping[tuple[str, str], int | None], nodes: Collection[str]) -> bool:
    """Whether the ledger has a claim that the instance does not know, or on these nodes lacks one that it lives in.

    `claims` has the digest of each of the ledger's, by id and node.
    """
    if any(not instance.knows(*key) or instance.is_contradicted(*key, digest) for key, digest in claims.items()):
        return True
    if instance.state.busy or instance.power is Power.MISSING:
        return False
    homes = filter(None, (instance.home, instance.move.former if instance.move else None))
    return any(where.node in nodes and (where.claim, where.node) not in claims for where in homes)


def _with_power(instance: Instance, guests: Sequence[GuestState], now: float) -> Instance | None:
    """The instance with the power state and status that the ledger has. None if it is too soon to tell."""
    by_claim = {(guest.claim, guest.node): guest for guest in guests}
    in_use = [by_claim[key] for where in instance.in_use if (key := (where.claim, where.node)) in by_claim]
    if instance.state.busy:
        return None if in_use else instance
    alive = [guest for guest in guests if guest.power in (Power.RUNNING, Power.STOPPED)]
    if instance.move and instance.move.phase is Phase.LOST:
        return move.seek_again(instance) if any(guest in alive for guest in in_use) else instance
    home = by_claim.get((instance.home.claim, instance.home.node)) if instance.home else None
    if home and (found := transitions.home_power(home.power), home.status) != (instance.power, instance.status):
        if home.at < instance.power_at:
            return None
        reported = replace(instance, status=home.status, power_at=home.at)
        return reported if found is instance.power else transitions.apply_power_report(reported, found, home.at)
    return _with_kept_copy(instance, alive, now) if instance.power is Power.MISSING else instance


def _with_kept_copy(instance: Instance, alive: Sequence[GuestState], now: float) -> Instance | None:
    """Survey an instance without a guest, if a copy that it has kept has one. None if it is too soon to ask again."""
    waiting = {drop.selection.claim: drop for drop in instance.drops if drop.awaits_home}
    kept = [guest for guest in alive if guest.claim in waiting]
    if not kept:
        return instance
    is_usable = any(guest.power is Power.RUNNING or not waiting[guest.claim].diskless for guest in kept)
    return instance.with_survey() if is_usable or abs(now - instance.changed_at) >= SEEK_DISK_S else None
