"""The ResourceTracker: the owner of what is claimed on an agent's nodes.

For each order, the tracker returns either an `Ack` or a task for the driver. It has no threads and no clock of its
own. Its only I/O is the journal, where every change is written before it becomes visible. It is not thread-safe.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from types import MappingProxyType
from typing import NamedTuple

from msgspec.structs import replace

from roost.agent.claims import admission, lost_orders
from roost.agent.claims.journal import Journal, JournalEntry
from roost.agent.drivers.base import Guest
from roost.common.claims import Claim, ClaimState, Power
from roost.common.guests import GuestStatus
from roost.common.hardware.notes import noted_before_change
from roost.common.hardware.offer import Cause, Hardware
from roost.common.hardware.withheld import withheld_by
from roost.common.orders import Ack, Order, Outcome, Verb, blocked, power_after
from roost.common.reports import ClaimStatus, Grant, Snapshot, Usage
from roost.common.resources import NodeSpec
from roost.common.views import ClaimDetail

REMEMBER_S = 600.0
"""How long past its deadline a refused or dropped claim id is kept. After that, the deadline check refuses it."""


class Task(NamedTuple):
    """Work for the driver. A claim has at most one task in progress."""

    order: Order
    claim: Claim


class ServedNode(NamedTuple):
    spec: NodeSpec
    epoch: int
    withdrawn: frozenset[tuple[str, str]] = frozenset()
    """The (provider, resource class) pairs that the node used to report and no longer does."""
    noted: Mapping[str, Claim] = MappingProxyType({})
    """By id, the claims that came without a note of their hardware, with the note that they got when it changed."""


class ResourceTracker:
    """Only its own methods change its state. `nodes` and `epochs` are read-only views."""

    def __init__(
        self, journal: Journal, clock: Callable[[], float], checks: Sequence[admission.Check] = (), boot_id: str = ""
    ) -> None:
        """`checks` are extra admission checks, which may refuse a claim that the node has room for."""
        self._checks = checks
        self._boot_id = boot_id
        self._journal = journal
        self.journal_id, stamp, self._epochs, self._entries = journal.read()
        self._clock = clock
        self._offset = stamp - clock()
        self._nodes: dict[str, ServedNode] = {}
        self.nodes = MappingProxyType(self._nodes)
        """The nodes that the agent serves now."""
        self.epochs = MappingProxyType(self._epochs)
        """The last epoch of every node that this journal has served."""
        self._returning: set[str] = set()
        self._on_node: dict[str, dict[str, JournalEntry]] = {}
        for key, entry in self._entries.items():
            self._on_node.setdefault(entry.held.claim.node, {})[key] = entry
        self._seq = 0
        self._busy: set[str] = set()
        self._changed_since_poll: set[str] = set()
        """Claims that have changed since the driver was last asked for its guests."""
        self._reconciled: dict[str, Sequence[Guest]] = {}
        """For each node, the last guest list known to match its entries, so that an unchanged poll is skipped."""
        self._before: dict[str, JournalEntry | None] = {}
        self._refused: dict[str, float] = {}
        self._to_announce: dict[str, tuple[str, str]] = {}
        self._outbox: dict[str, Usage] = {}

    @property
    def stamp(self) -> float:
        """The agent's running time. It never falls below a stamp that a snapshot has carried."""
        return self._clock() + self._offset

    @property
    def returning(self) -> list[str]:
        """Served nodes that were fenced, and whose drop orders have not been fetched."""
        return sorted(self._returning)

    @property
    def tasks_in_progress(self) -> int:
        return len(self._busy)

    def held_on(self, node: str) -> tuple[ClaimStatus, ...]:
        return tuple(entry.held for entry in self._on_node.get(node, {}).values())

    def count_on(self, node: str) -> int:
        return len(self._on_node.get(node, ()))

    def held_back_on(self, node: str) -> tuple[Cause, ...]:
        """Why a node cannot give out some of the hardware that it offers."""
        served = self._nodes.get(node)
        withheld = withheld_by(Hardware.of(served.spec), self._claims_on(served)) if served else None
        return withheld.causes if withheld else ()

    def guest_claim(self, claim: str) -> Claim | None:
        return self._entries[claim].guest_claim if claim in self._entries else None

    def detail_of(self, claim: str) -> ClaimDetail:
        entry = self._entries[claim]
        outcome = Outcome.PENDING if claim in self._busy else entry.ack.outcome if entry.ack else None
        return ClaimDetail(entry.serial, entry.purpose, outcome, instance_record=entry.instance_record)

    def adopt(self, granted: Sequence[tuple[NodeSpec, Grant]], guests: Mapping[str, Sequence[Guest]]) -> list[Task]:
        """Start serving newly registered nodes. `guests` is keyed by node. Returns the unfinished drops to resume."""
        with self._writing(epochs={grant.node: grant.epoch for _, grant in granted}):
            for spec, grant in granted:
                self._reconcile(spec.id, guests.get(spec.id, ()), stale=grant.journal not in ("", self.journal_id))
            self._to_announce.clear()  # the first snapshot will report these changes
        tasks = []
        for spec, grant in granted:
            self._epochs[spec.id] = grant.epoch
            self._nodes[spec.id] = ServedNode(spec, grant.epoch)
            if grant.returning:
                self._returning.add(spec.id)
                continue
            for key, entry in self._on_node.get(spec.id, {}).items():
                if entry.held.state is ClaimState.DROPPING and key not in self._busy:
                    self._busy.add(key)
                    tasks.append(Task(self._drop_order(Order(Verb.DROP, key, spec.id), entry), entry.guest_claim))
        return tasks

    def describe(self, spec: NodeSpec) -> bool:
        """Update a served node's spec. Returns True if it changed."""
        node = self._nodes[spec.id]
        if node.spec is spec or node.spec == spec:
            return False
        withdrawn = admission.capacities(node.spec).keys() - admission.capacities(spec).keys()
        before, after = Hardware.of(node.spec), Hardware.of(spec)
        claims = (noted_before_change(claim, before, after) for claim in self._claims_on(node))
        noted = {claim.id: claim for claim in claims if claim is not self._entries[claim.id].held.claim}
        self._nodes[spec.id] = ServedNode(spec, node.epoch, node.withdrawn | withdrawn, noted)
        return True

    def stop_serving(self, node: str) -> None:
        """Stop serving a node. Its claims stay in the journal and the ledger, since its guests may still run."""
        del self._nodes[node]
        self._returning.discard(node)

    def begin_observing(self) -> None:
        """Call before polling the driver for its guests, so that a slow poll cannot overwrite newer changes."""
        self._changed_since_poll = set(self._busy)

    def observe(self, guests: Mapping[str, Sequence[Guest]], statuses: Mapping[str, GuestStatus] = {}) -> None:
        """`guests` is keyed by node, and `statuses` by claim."""
        current = [key for key in statuses if key not in self._changed_since_poll and key not in self._busy]
        with self._writing(durable=False):
            for node in [key for key in self._nodes if key in self._on_node or key in guests]:
                self._reconcile(node, guests.get(node, ()), stale=False)
            for key in current:
                entry = self._entries.get(key)
                if entry and entry.held.status != (status := self._status(entry, statuses[key])):
                    self._set(key, replace(entry, held=replace(entry.held, status=status)))
                    self._to_announce[key] = entry.held.claim.node, ""

    def accept(self, orders: Sequence[Order]) -> list[Ack | Task]:
        """Accept the orders in one journal commit. If the commit fails, none of them is accepted."""
        started: set[str] = set()
        with self._writing():
            results = [self._accept(order, started) for order in orders]
        self._busy |= started
        return results

    def accept_fetched_drops(self, nodes: Iterable[str], orders: Sequence[Order]) -> list[Ack | Task]:
        """Accept the drop orders of these returning nodes, which then take orders and report again."""
        results = self.accept(orders)
        self._returning.difference_update(nodes)
        return results

    def finish(self, task: Task, ack: Ack) -> Ack:
        """Record the driver's result. Only a drop is written durably, because any other result is safe to lose.

        If a dropped claim reappeared after a power failure, it would be dropped again, which would delete the disk
        that the instance's next claim uses.
        """
        order, key = task.order, task.claim.id
        self._busy.discard(key)
        entry = self._entries[key]
        with self._writing(durable=order.verb is Verb.DROP):
            if order.verb is not Verb.DROP:
                held = _after(order, ack.status, entry.held) if ack.outcome is Outcome.DONE else entry.held
                epoch = self._epochs.get(order.node, 0)
                ack = replace(ack, power=held.power, status=held.status, epoch=epoch, seq=self._seq + 1)
                self._set(key, replace(entry, held=held, ack=ack))
                self._to_announce[key] = order.node, order.request_id
            elif ack.outcome is Outcome.DONE:
                self._set(key, None)
                self._refuse(order, entry.deadline)
        return ack

    def snapshots(self, nodes: Iterable[str]) -> tuple[float, list[Snapshot]]:
        stamp = self.stamp
        self._journal.write(stamp=stamp)
        self._seq += 1
        served = [self._nodes[key] for key in nodes if key in self._nodes and key not in self._returning]
        return stamp, [Snapshot(node.spec, node.epoch, self._seq, self.held_on(node.spec.id)) for node in served]

    def take_usages(self, limit: int) -> list[Usage]:
        """Remove and return pending usage casts. Only the newest is kept for each claim."""
        return [self._outbox.pop(key) for key in list(islice(self._outbox, limit))]

    def return_usages(self, usages: Iterable[Usage]) -> None:
        """Requeue casts that could not be sent, unless a newer one is waiting."""
        for usage in usages:
            self._outbox.setdefault(usage.claim, usage)

    def _accept(self, order: Order, started: set[str]) -> Ack | Task:
        """The rules are those of docs/architecture.md. `started` has the claims that got a task in this commit."""
        node, entry = self._nodes.get(order.node), self._entries.get(order.claim)
        # Rule 15: after a fence, any order that was not fetched may date from before it.
        if node is None or (order.node in self._returning and not order.fetched):
            return blocked("the agent does not serve this node at present")
        if entry and entry.held.claim.node != order.node:
            return Ack(Outcome.DONE if order.verb is Verb.DROP else Outcome.REFUSED, "the claim is on another node")
        if order.verb is Verb.DROP:
            return self._accept_drop(order, entry, started)
        # Rule 9: the deadline is not checked for a claim that is already in the journal.
        if entry:
            return self._accept_for_held_claim(node, order, entry, started)
        return self._accept_new_claim(node, order, started)

    def _accept_new_claim(self, node: ServedNode, order: Order, started: set[str]) -> Ack | Task:
        """Rule 9: the claim is journalled before the driver sees it, or else its id is refused for good."""
        if reason := self._objection(node, order):
            self._refuse(order, order.deadline)
            return Ack(Outcome.REFUSED, reason, stale=order.epoch != node.epoch or self.stamp > order.deadline)
        assert order.decision
        if lost_orders.would_replace_disks(order, self._neighbours(order.decision)):
            return Ack(Outcome.FAILED, "the instance has another claim on the node", ahead=True)
        return self._start(order, JournalEntry.of(order.decision, order.deadline), started)

    def _accept_for_held_claim(
        self, node: ServedNode, order: Order, entry: JournalEntry, started: set[str]
    ) -> Ack | Task:
        """Rule 8: orders are sent until acknowledged, so this one may be late or a repeat."""
        if entry.held.state is ClaimState.DROPPING or lost_orders.is_overtaken(order, entry):
            return _ahead(entry)
        if order.serial == entry.serial and entry.ack:
            return entry.ack
        if lost_orders.may_be_outdated(order, entry, node.epoch):
            return Ack(Outcome.PENDING, epoch=node.epoch)  # if still wanted, it is resent with this epoch
        return self._start(order, entry, started)

    def _accept_drop(self, order: Order, entry: JournalEntry | None, started: set[str]) -> Ack | Task:
        """Rule 10: the claim counts, as dropping, until `finish` records that its guest is gone."""
        if entry is None:
            self._refuse(order, order.deadline)  # rule 9: the build order may still arrive
            return Ack(Outcome.DONE)
        if entry.held.state is not ClaimState.DROPPING and lost_orders.is_overtaken(order, entry):
            return _ahead(entry)
        entry = _dropping(entry, order)
        self._set(order.claim, entry)
        self._to_announce[order.claim] = order.node, order.request_id
        return self._start(self._drop_order(order, entry), entry, started)

    def _drop_order(self, order: Order, entry: JournalEntry) -> Order:
        """Disks that another claim on the node uses stay out of the trash, even if the database lacks that claim."""
        claim = entry.held.claim
        others = self._neighbours(claim) if entry.trash else ()
        shared = any(each.claim.pool == claim.pool and each.state is ClaimState.CLAIMED for each in others)
        return replace(order, keep_disks=entry.keep_disks or shared, trash=entry.trash)

    def _neighbours(self, claim: Claim) -> list[ClaimStatus]:
        """The instance's other claims on the same node."""
        held = (entry.held for entry in self._on_node.get(claim.node, {}).values())
        return [each for each in held if each.claim.instance == claim.instance and each.claim.id != claim.id]

    def _start(self, order: Order, entry: JournalEntry, started: set[str]) -> Ack | Task:
        """A claim has one task at a time."""
        if order.claim in self._busy or order.claim in started:
            return Ack(Outcome.PENDING)
        if order.verb is not Verb.DROP:
            entry = replace(entry, serial=order.serial, purpose=order.purpose, ack=None, boot_id=self._boot_id)
            self._set(order.claim, self._with_boot(entry))
        started.add(order.claim)
        return Task(order, entry.guest_claim)

    def _objection(self, node: ServedNode, order: Order) -> str | None:
        claim = order.decision
        if order.verb not in (Verb.BUILD, Verb.RECEIVE):
            return "the agent does not hold the claim"
        if claim is None or order.guest is None or (claim.id, claim.node) != (order.claim, order.node):
            return "the order does not carry its own claim and guest"
        if claim.id in self._refused or self._journal.has_refused(claim.id):
            return "the claim was refused or dropped before"
        if order.epoch != node.epoch:
            return f"the reservation is of epoch {order.epoch}, and the node is in epoch {node.epoch}"
        if self.stamp > order.deadline:
            return "the reservation is past its deadline"
        held = self._claims_on(node)
        reasons = (check(node.spec, held, claim) for check in self._checks)
        return admission.objection(node.spec, node.withdrawn, held, claim) or next(filter(None, reasons), None)

    def _claims_on(self, node: ServedNode) -> list[Claim]:
        return [node.noted.get(key, entry.held.claim) for key, entry in self._on_node.get(node.spec.id, {}).items()]

    def _refuse(self, order: Order, deadline: float) -> None:
        self._refused[order.claim] = max(deadline, order.deadline, self.stamp) + REMEMBER_S
        self._to_announce[order.claim] = order.node, order.request_id

    def _reconcile(self, node: str, guests: Sequence[Guest], *, stale: bool) -> None:
        """Update the journal from the driver's guests.

        A missing guest frees its claim only if the journal is `stale`: another journal has served the node since.
        """
        if not stale and self._reconciled.get(node) == guests:
            return
        found = {guest.claim.id: guest for guest in guests}
        entries = self._on_node.get(node, {})
        if found.keys() <= entries.keys():
            self._reconciled[node] = guests
        for key in [*entries, *(key for key in found if key not in self._entries)]:
            if key in self._changed_since_poll or key in self._busy:
                self._reconciled.pop(node, None)
                continue
            entry, guest = entries.get(key), found.get(key)
            if guest is None and stale:
                self._set(key, None)
            elif (observed := self._seen(entry, _observed(entry, guest))) is not entry:
                self._set(key, observed)
                self._to_announce[key] = node, ""

    def _seen(self, before: JournalEntry | None, entry: JournalEntry) -> JournalEntry:
        """A guest that is seen to stop within a boot of the host was not stopped by the next."""
        has_stopped = before and (before.held.power, entry.held.power) == (Power.RUNNING, Power.STOPPED)
        return self._with_boot(replace(entry, boot_id="") if has_stopped and entry.boot_id == self._boot_id else entry)

    def _with_boot(self, entry: JournalEntry) -> JournalEntry:
        """Note in which boot of the host a guest runs, and whether it has been stopped since an earlier one."""
        if entry.held.power is Power.RUNNING and entry.boot_id != self._boot_id:
            entry = replace(entry, boot_id=self._boot_id)
        status = self._status(entry, entry.held.status)
        return entry if status == entry.held.status else replace(entry, held=replace(entry.held, status=status))

    def _status(self, entry: JournalEntry, status: GuestStatus | None) -> GuestStatus | None:
        rebooted = (
            entry.held.power is Power.STOPPED and entry.boot_id not in ("", self._boot_id) and self._boot_id != ""
        )
        if status is None:
            return GuestStatus(host_rebooted=True) if rebooted else None
        return _unless_empty(status if status.host_rebooted == rebooted else replace(status, host_rebooted=rebooted))

    def _set(self, key: str, entry: JournalEntry | None) -> None:
        old = self._entries.pop(key, None)
        self._before.setdefault(key, old)
        self._changed_since_poll.add(key)
        if old:
            self._reconciled.pop(old.held.claim.node, None)
            del self._on_node[old.held.claim.node][key]
        if entry:
            self._reconciled.pop(entry.held.claim.node, None)
            self._entries[key] = self._on_node.setdefault(entry.held.claim.node, {})[key] = entry

    @contextmanager
    def _writing(self, *, durable: bool = True, epochs: Mapping[str, int] = {}) -> Iterator[None]:
        """Write the block's changes to the journal and then queue their usage casts. On an error, undo them."""
        try:
            yield
            if self._before or self._refused or epochs:
                entries = {key: self._entries.get(key) for key in self._before}
                self._journal.write(entries=entries, refused=self._refused, epochs=epochs, durable=durable)
        except Exception:
            for key, old in list(self._before.items()):
                self._set(key, old)
            raise
        else:
            self._announce()
        finally:
            self._before, self._refused, self._to_announce = {}, {}, {}

    def _announce(self) -> None:
        for key, (node, request_id) in self._to_announce.items():
            if served := self._nodes.get(node):
                self._seq += 1
                entry = self._entries.get(key)
                self._outbox[key] = Usage(node, served.epoch, self._seq, key, entry.held if entry else None, request_id)


def _observed(entry: JournalEntry | None, guest: Guest | None) -> JournalEntry:
    """The entry with the power state that the driver reports. Returns the same object if nothing changed."""
    if entry is None:
        assert guest
        entry = JournalEntry.of(guest.claim)
    if guest and not guest.awaited:
        power = Power.RUNNING if guest.running else Power.STOPPED
    else:  # a guest that is absent or still incoming is missing only if it has existed here before
        power = Power.NONE if entry.held.power is Power.NONE else Power.MISSING
    return entry if power is entry.held.power else replace(entry, held=replace(entry.held, power=power))


def _after(order: Order, status: GuestStatus | None, before: ClaimStatus) -> ClaimStatus:
    """The claim once an order has succeeded. A container may end by itself as soon as it has started."""
    if status is None:
        return replace(before, power=power_after(order, before.power))
    power = power_after(order, before.power) if status.exit_code is None else Power.STOPPED
    return replace(before, power=power, status=_unless_empty(status))


def _unless_empty(status: GuestStatus) -> GuestStatus | None:
    return None if status == GuestStatus() else status


def _ahead(entry: JournalEntry) -> Ack:
    return Ack(Outcome.FAILED, "a later order has overtaken this one", entry.held.power, ahead=True)


def _dropping(entry: JournalEntry, order: Order) -> JournalEntry:
    """Mark the entry as dropping. The newest drop order decides whether the disks are kept."""
    if entry.held.state is ClaimState.DROPPING and order.serial < entry.serial:
        return entry
    held = replace(entry.held, state=ClaimState.DROPPING)
    return replace(entry, held=held, serial=order.serial, keep_disks=order.keep_disks, trash=order.trash)
