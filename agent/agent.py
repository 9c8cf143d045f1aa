"""Joins a tracker to its driver and to the scheduler. Each method is one step; the service runs the steps.

Nothing is sent and no driver is called while the tracker's lock is held, since both can block for long.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from roost.agent.drivers.base import Driver, DriverError, Guest
from roost.agent.tracker import ResourceTracker, Task
from roost.common.chunks import chunks
from roost.common.claims import ClaimState, Power
from roost.common.clients import ConductorClient, SchedulerClient
from roost.common.context import Context, new_request_id
from roost.common.errors import RoostError, Unavailable
from roost.common.logs import event
from roost.common.orders import Ack, Order, Outcome, Verb
from roost.common.reports import Applicant, Grant, Registration, Report, Usage
from roost.common.resources import NodeSpec, Seeds
from roost.common.views import Holdings

LOG = logging.getLogger(__name__)

NODES_PER_MESSAGE = 250
CLAIMS_PER_MESSAGE = 1000


class Agent:
    """`start_task` gets each task that has been accepted, and must see to it that `perform` is called."""

    def __init__(
        self,
        name: str,
        tracker: ResourceTracker,
        driver: Driver,
        scheduler: SchedulerClient,
        conductor: ConductorClient,
        interval_s: float,
        start_task: Callable[[Task], object],
    ) -> None:
        self.name = name
        self.tracker = tracker
        self.driver = driver
        self.interval_s = interval_s
        self._scheduler = scheduler
        self._conductor = conductor
        self._start_task = start_task
        self._lock = threading.Lock()
        self._unreported: set[str] = set()
        self._refusals: dict[str, str] = {}
        self._seeded = Seeds()

    def accept(self, orders: Sequence[Order]) -> list[Ack | Task]:
        """The caller must `perform` the tasks."""
        try:
            with self._lock:
                results = self.tracker.accept(orders)
        except Unavailable as error:
            return [Ack(Outcome.PENDING, error.message)] * len(orders)
        for order, result in zip(orders, results, strict=True):
            if isinstance(result, Ack) and result.outcome is Outcome.REFUSED:
                self._log("refused", order, order.decision.instance if order.decision else "", result.reason)
        return results

    def perform(self, task: Task) -> Ack:
        try:
            ack = Ack(Outcome.DONE, address=_drive(self.driver, task) or "")
        except RoostError as error:
            ack = Ack(Outcome.FAILED, error.message)
        except Exception as error:
            LOG.exception("the driver failed request=%s", task.order.request_id)
            ack = Ack(Outcome.FAILED, f"the driver failed: {type(error).__name__}")
        try:
            with self._lock:
                ack = self.tracker.finish(task, ack)
        except Unavailable as error:
            return Ack(Outcome.PENDING, error.message)
        self._log(f"{task.order.verb} {ack.outcome}", task.order, task.claim.instance, ack.reason)
        return ack

    def holdings(self, nodes: Sequence[str]) -> Holdings:
        wanted = set(nodes)
        guests = [guest for guest in self.driver.guests() if guest.claim.node in wanted]
        with self._lock:
            held = tuple(each for node in nodes for each in self.tracker.held_on(node))
        return Holdings(held, {g.claim.id: Power.RUNNING if g.running else Power.STOPPED for g in guests})

    def look(self) -> list[NodeSpec]:
        """Ask the driver what exists. Returns the nodes that have yet to be registered."""
        specs = self.driver.nodes()
        guests = self._guests()
        with self._lock:
            for key in self.tracker.nodes.keys() - {spec.id for spec in specs}:
                del self.tracker.nodes[key]
            served = [spec for spec in specs if spec.id in self.tracker.nodes]
            self._unreported.update(spec.id for spec in served if self.tracker.describe(spec))
            self.tracker.observe(guests)
            return [spec for spec in specs if spec.id not in self.tracker.nodes]

    def register(self, specs: Sequence[NodeSpec]) -> None:
        """Get an epoch for each node, and only then read its guests, which an earlier owner may have changed."""
        if (seeds := self.driver.seeds()) != self._seeded:
            self._apply([], seeds)
            self._seeded = seeds
        granted = [pair for some in chunks(specs, 2 * NODES_PER_MESSAGE) for pair in self._obtain(some)]
        if granted:
            guests = self._guests()
            with self._lock:
                tasks = self.tracker.adopt(granted, guests)
            self._unreported.update(spec.id for spec, _ in granted)
            for task in tasks:
                self._start_task(task)

    def fetch_drop_orders(self) -> None:
        """Nodes that were fenced take no other order, and do not report, until this has succeeded."""
        for keys in chunks([key for key, node in list(self.tracker.nodes.items()) if node.returning]):
            orders = self._conductor.get_drop_orders(Context(new_request_id()), keys)
            with self._lock:
                results = self.tracker.accept(orders)
                for key in keys:
                    self.tracker.nodes[key].returning = False
            self._unreported.update(keys)
            for result in results:
                if isinstance(result, Task):
                    self._start_task(result)

    def report(self, *, everything: bool) -> None:
        """Send snapshots of the nodes whose description has changed, or of all."""
        due = [key for key in list(self.tracker.nodes) if everything or key in self._unreported]
        metrics = self.driver.metrics() if due else {}
        for keys in self._messages(due):
            with self._lock:
                stamp, snapshots = self.tracker.snapshots(keys)
            measured = [replace(s, metrics=dict(metrics[s.spec.id])) if s.spec.id in metrics else s for s in snapshots]
            report = Report(self.name, self.tracker.journal_id, self.interval_s, stamp, tuple(measured))
            self._scheduler.update_resource_stats(report)
            self._unreported.difference_update(keys)

    def send_usages(self) -> bool:
        """Cast the changes of claims that are due. False if there were none."""
        with self._lock:
            usages = self.tracker.take_usages(CLAIMS_PER_MESSAGE)
        casts: dict[Callable[[Sequence[Usage]], None], list[Usage]] = {}
        for usage in usages:
            casts.setdefault(self._cast_for(usage), []).append(usage)
        try:
            for cast, some in casts.items():
                cast(some)
        except Unavailable:
            with self._lock:
                self.tracker.return_usages(usages)
            raise
        return bool(usages)

    def _cast_for(self, usage: Usage) -> Callable[[Sequence[Usage]], None]:
        if usage.held is None:
            return self._scheduler.usage_drop
        made = usage.held.state is ClaimState.CLAIMED and usage.request_id == usage.held.claim.request_id
        return self._scheduler.usage_claim if made else self._scheduler.usage_update

    def _guests(self) -> dict[str, list[Guest]]:
        with self._lock:
            self.tracker.begin_observing()
        by_node: dict[str, list[Guest]] = {}
        for guest in self.driver.guests():
            by_node.setdefault(guest.claim.node, []).append(guest)
        return by_node

    def _obtain(self, specs: Sequence[NodeSpec]) -> list[tuple[NodeSpec, Grant]]:
        """The first answer may only say which epoch to ask after, so ask a second time."""
        granted, waiting = [], {spec.id: spec for spec in specs}
        after = {key: self.tracker.epochs.get(key, 0) for key in waiting}
        for _ in range(2):
            applicants = [Applicant(key, spec.name, after[key], spec.aggregates) for key, spec in waiting.items()]
            for grant in self._apply(applicants, Seeds()) if applicants else ():
                after[grant.node] = grant.epoch
                if grant.granted:
                    granted.append((waiting.pop(grant.node), grant))
                elif grant.refusal:
                    name = waiting.pop(grant.node).name
                    if self._refusals.get(grant.node) != grant.refusal:
                        event(LOG, "cannot register", logging.ERROR, node=name, cause=grant.refusal)
                    self._refusals[grant.node] = grant.refusal
        return granted

    def _apply(self, applicants: Sequence[Applicant], seeds: Seeds) -> list[Grant]:
        registration = Registration(self.name, self.interval_s, tuple(applicants), seeds)
        return self._scheduler.register_nodes(Context(new_request_id()), registration)

    def _messages(self, nodes: Sequence[str]) -> Iterator[list[str]]:
        keys: list[str] = []
        claims = 0
        for key in nodes:
            keys.append(key)
            with self._lock:
                claims += len(self.tracker.held_on(key))
            if len(keys) == NODES_PER_MESSAGE or claims >= CLAIMS_PER_MESSAGE:
                yield keys
                keys, claims = [], 0
        if keys:
            yield keys

    def _log(self, what: str, order: Order, instance: str, reason: str) -> None:
        node = self.tracker.nodes.get(order.node)
        name = node.spec.name if node else order.node
        event(
            LOG,
            what,
            request=order.request_id,
            instance=instance,
            claim=order.claim,
            node=name,
            reason=reason,
        )


def _drive(driver: Driver, task: Task) -> str | None:
    order, claim = task
    match order.verb:
        case Verb.BUILD if order.guest:
            driver.create(claim, order.guest, keep_disks=order.keep_disks, live=order.live)
        case Verb.RECEIVE if order.guest:
            return driver.receive(claim, order.guest, live=order.live)
        case Verb.SEND if order.decision:
            driver.send(claim, order.decision, order.address, live=order.live)
        case Verb.START:
            driver.start(claim)
        case Verb.STOP:
            driver.stop(claim)
        case Verb.DROP:
            driver.destroy(claim, keep_disks=order.keep_disks)
        case _:
            raise DriverError(f"the order to {order.verb} is incomplete")
    return None
