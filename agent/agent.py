"""Joins a tracker to its driver and to the scheduler. Each method is one step; the service runs the steps.

Nothing is sent and no driver is called while the tracker's lock is held, since both can block for long.
A step that cannot finish raises `Unavailable`, has logged why once, and is safe to run again.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from roost.agent.claims.tracker import ResourceTracker, Task
from roost.agent.drivers.base import Driver, DriverError, Guest
from roost.agent.registration.registrar import Registrar
from roost.agent.registration.validation import NodeValidator, parse_statuses, valid_metrics
from roost.agent.resources.loading import NodeExtensions
from roost.agent.tasks.executor import execute
from roost.agent.tasks.failed_builds import FailedBuilds
from roost.common.chunks import chunks
from roost.common.claims import Claim, ClaimState, Power
from roost.common.clients import ConductorClient, SchedulerClient
from roost.common.context import Context, new_request_id
from roost.common.errors import Conflict, RoostError, Unavailable
from roost.common.guests import MAX_LOG_BYTES, GuestStatus
from roost.common.hardware.offer import Cause
from roost.common.logs import Outage, event
from roost.common.orders import Ack, Order, Outcome, Verb, blocked
from roost.common.plugins import FAULTS
from roost.common.reports import Grant, Report, Snapshot, Usage, parts_of
from roost.common.resources import NodeSpec
from roost.common.views import JournalView

LOG = logging.getLogger(__name__)

NODES_PER_MESSAGE = 250
CLAIMS_PER_MESSAGE = 500
"""The scheduler places nothing while it parses a message, so this bounds how long a report delays a request.
A device or a NUMA cell counts as a claim."""
GATHER_S_PER_TASK = 0.002
MAX_GATHER_S = 0.1
"""A cast costs more than a build. So after one, the next waits a little for the tasks that are in progress."""


class Agent:
    """`start_task` is called with each accepted task, and must arrange for `perform` to be called.

    Any thread may call `accept`, `perform` and `send_usages`. Only one at a time may poll, register or report.
    """

    def __init__(
        self,
        name: str,
        tracker: ResourceTracker,
        driver: Driver,
        scheduler: SchedulerClient,
        conductor: ConductorClient,
        interval_s: float,
        start_task: Callable[[Task], object],
        extensions: NodeExtensions | None = None,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self.name = name
        self.tracker = tracker
        self.driver = driver
        self.interval_s = interval_s
        self.extensions = extensions
        self.lock = threading.Lock()
        """Guards the tracker and its journal."""
        self.unreported: dict[str, None] = {}
        """Nodes with a change that the scheduler has not been sent, oldest first."""
        self._scheduler = scheduler
        self._conductor = conductor
        self._start_task = start_task
        self._sleep = sleep
        self._registrar = Registrar(name, scheduler, clock)
        self._validator = NodeValidator()
        self._unlisted: dict[str, int] = {}
        """The epochs of nodes that this journal has served but the last poll did not list. Kept until released."""
        self._all_served: list[NodeSpec] | None = None
        """The nodes from the last poll, if all of them were being served. An identical poll needs no further checks."""
        self._metrics: Mapping[str, Mapping[str, float]] = {}
        self._failed_builds = FailedBuilds(clock)
        self._held_back: dict[str, tuple[Cause, ...]] = {}
        """For each node that holds hardware back, the causes that have been logged."""
        self._driver_outage = Outage(LOG, "the driver, without which its nodes are stale,")
        self._metrics_outage = Outage(LOG, "the driver's measurement of its nodes")
        self._status_outage = Outage(LOG, "the driver's status of its guests")
        self._journal_outage = Outage(LOG, "the journal")
        self._cast_outage = Outage(LOG, "the way to the scheduler")
        self._call_outage = Outage(LOG, "registration with the scheduler")
        self._drops_outage = Outage(LOG, "the list of drop orders")

    def accept(self, orders: Sequence[Order]) -> list[Ack | Task]:
        """The caller must `perform` the tasks."""
        try:
            with self._journalling():
                results = self.tracker.accept(orders)
        except Unavailable as error:
            return [blocked(error.message)] * len(orders)
        for order, result in zip(orders, results, strict=True):
            if isinstance(result, Ack) and result.outcome is Outcome.REFUSED:
                self._log("refused", order, order.decision, result.reason)
        return results

    def perform(self, task: Task) -> Ack:
        ack, request_at_fault = execute(self.driver, task)
        if task.order.verb is Verb.BUILD and not request_at_fault:
            with self.lock:
                if self._failed_builds.record(task.order.node, failed=ack.outcome is Outcome.FAILED):
                    self.unreported[task.order.node] = None
        try:
            with self._journalling():
                ack = self.tracker.finish(task, ack)
        except Unavailable as error:
            return blocked(error.message)
        self._log(f"{task.order.verb} {ack.outcome}", task.order, task.claim, ack.reason)
        if task.order.node in self._held_back:
            self._log_held_back([task.order.node])
        return ack

    def journal_view(self, nodes: Sequence[str], instances: Sequence[str] = ()) -> JournalView:
        """The journal is read first, so a task that it shows as finished has had its effect on the guests."""
        wanted, named = set(nodes), set(instances)

        def matches(claim: Claim) -> bool:
            return claim.node in wanted and (not named or claim.instance in named)

        with self.lock:
            held = tuple(each for node in nodes for each in self.tracker.held_on(node) if matches(each.claim))
            details = {each.claim.id: self.tracker.detail_of(each.claim.id) for each in held if named}
        guests = [guest for guest in self.driver.guests() if matches(guest.claim) and not (named and guest.awaited)]
        for claim in (guest.claim for guest in guests if guest.claim.id in details):
            details[claim.id] = replace(details[claim.id], has_disks=self.driver.has_disks(claim))
        powers = {guest.claim.id: Power.RUNNING if guest.running else Power.STOPPED for guest in guests}
        return JournalView(held, powers, details)

    def guest_log(self, claim: str) -> str:
        with self.lock:
            held = self.tracker.guest_claim(claim)
        if held is None:
            raise Conflict("the agent does not hold the claim")
        try:
            return self.driver.log(held)[-MAX_LOG_BYTES:]
        except DriverError as error:
            raise Conflict(error.message) from None

    def look(self) -> list[NodeSpec]:
        """Poll the driver for its nodes and guests. Returns the nodes that are not yet registered."""
        with _tracking_outage(self._driver_outage):
            specs = list(self.driver.nodes())
            guests = self._guests()
        if extensions := self.extensions:
            specs = extensions.added_to(specs)
        self._poll_metrics()
        new = [] if specs == self._all_served else self._update_specs(specs)
        self._all_served = None if new else specs
        statuses = self._poll_statuses(guests)
        with self._journalling():
            self.tracker.observe(guests, statuses)
        return new

    def register(self, specs: Sequence[NodeSpec]) -> None:
        """Get an epoch for each node, and only then list its guests, which the previous agent may have changed.

        If the driver shares its nodes, call this after every `look`, with all the nodes that `look` returned.
        """
        granted: list[tuple[NodeSpec, Grant]] = []
        try:
            with _tracking_outage(self._call_outage):
                self._registrar.seed(self.driver.seeds(), self.interval_s)
                if self.driver.shares_nodes:
                    served = {key: node.epoch for key, node in self.tracker.nodes.items()}
                    lost, answers = self._registrar.register_shared(served, specs, self.interval_s)
                    self._stop_serving(lost)
                else:
                    answers = self._registrar.take(specs, self.tracker.epochs, self.interval_s)
                for answer in answers:
                    granted.append(answer)
        finally:
            # Serve the nodes granted so far even if a later call failed, or they would be left without an agent.
            if granted:
                self._adopt(granted)

    def is_heard(self) -> bool:
        """Whether the ledger has a snapshot of the node that was registered last, and so most likely of all."""
        with self.lock:
            returning = set(self.tracker.returning)
            last = [key for key in self.tracker.nodes if key not in returning][-1:]
        return all(owner.seq for owner in self._scheduler.get_owners(Context(new_request_id()), last).values())

    def release_unlisted(self) -> None:
        """Release nodes that the driver no longer lists, or they would be chosen for builds until they time out."""
        if self._unlisted:
            with _tracking_outage(self._call_outage):
                self._registrar.release(self._unlisted)
            self._unlisted = {}

    def fetch_drop_orders(self) -> None:
        """A node that was fenced accepts no other order and sends no report until its drop orders are fetched."""
        with self.lock:
            returning = self.tracker.returning
        for keys in chunks(returning):
            with _tracking_outage(self._drops_outage):
                orders = self._conductor.get_drop_orders(Context(new_request_id()), keys)
            with self._journalling():
                results = self.tracker.accept_fetched_drops(keys, orders)
            self.unreported.update(dict.fromkeys(keys))
            for result in results:
                if isinstance(result, Task):
                    self._start_task(result)

    def report(self, nodes: Iterable[str]) -> None:
        """Send the scheduler a snapshot of each given node that this agent serves."""
        for keys in self.messages(nodes):
            with self._journalling():
                stamp, snapshots = self.tracker.snapshots(keys)
                measured = tuple(map(self._with_metrics, snapshots))
                changed = [key for key in keys if key in self.unreported]
                for key in changed:
                    del self.unreported[key]
            self._journal_outage.ended()  # only snapshots always write, so only they prove that the journal works
            try:
                self._cast(Report(self.name, self.tracker.journal_id, self.interval_s, stamp, measured))
            except Unavailable:
                self.unreported.update(dict.fromkeys(changed))
                raise

    def messages(self, nodes: Iterable[str]) -> Iterator[list[str]]:
        """Split the nodes into groups whose snapshots fit in one report message."""
        keys: list[str] = []
        parts = 0
        for key in nodes:
            keys.append(key)
            with self.lock:
                node, claims = self.tracker.nodes.get(key), self.tracker.count_on(key)
            parts += claims + (parts_of(node.spec) if node else 0)
            if len(keys) == NODES_PER_MESSAGE or parts >= CLAIMS_PER_MESSAGE:
                yield keys
                keys, parts = [], 0
        if keys:
            yield keys

    def send_usages(self) -> bool:
        """Cast pending claim changes to the scheduler. Returns False if there were none."""
        with self.lock:
            usages = self.tracker.take_usages(CLAIMS_PER_MESSAGE)
        casts: dict[Callable[[Sequence[Usage]], None], list[Usage]] = {}
        for usage in usages:
            casts.setdefault(self._cast_for(usage), []).append(usage)
        try:
            for cast, some in casts.items():
                with _tracking_outage(self._cast_outage):
                    cast(some)
        except Unavailable:
            with self.lock:
                self.tracker.return_usages(usages)
            raise
        if 0 < len(usages) < CLAIMS_PER_MESSAGE and (tasks := self.tracker.tasks_in_progress):
            self._sleep(min(tasks * GATHER_S_PER_TASK, MAX_GATHER_S))
        return bool(usages)

    def _cast(self, report: Report) -> None:
        if report.snapshots:
            with _tracking_outage(self._cast_outage):
                self._scheduler.update_resource_stats(report)

    def _cast_for(self, usage: Usage) -> Callable[[Sequence[Usage]], None]:
        if usage.held is None:
            return self._scheduler.usage_drop
        made = usage.held.state is ClaimState.CLAIMED and usage.request_id == usage.held.claim.request_id
        return self._scheduler.usage_claim if made else self._scheduler.usage_update

    def _guests(self) -> dict[str, list[Guest]]:
        with self.lock:
            self.tracker.begin_observing()
        by_node: dict[str, list[Guest]] = {}
        for guest in self.driver.guests():
            by_node.setdefault(guest.claim.node, []).append(guest)
        return by_node

    def _update_specs(self, specs: list[NodeSpec]) -> list[NodeSpec]:
        served = self.tracker.nodes
        listed = {spec.id for spec in specs}
        self._unlisted = {key: epoch for key, epoch in self.tracker.epochs.items() if key not in listed}
        specs = self._validator.valid_nodes(specs, lambda spec: spec.id in served and served[spec.id].spec == spec)
        self._stop_serving(served.keys() - {spec.id for spec in specs})
        with self.lock:
            changed = [spec.id for spec in specs if spec.id in served and self.tracker.describe(spec)]
            self.unreported.update(dict.fromkeys(changed))
        self._log_held_back(changed)
        return [spec for spec in specs if spec.id not in served]

    def _adopt(self, granted: Sequence[tuple[NodeSpec, Grant]]) -> None:
        with _tracking_outage(self._driver_outage):
            guests = self._guests()
        with self._journalling():
            tasks = self.tracker.adopt(granted, guests)
        self.unreported.update((spec.id, None) for spec, _ in granted)
        self._log_held_back(spec.id for spec, _ in granted)
        for task in tasks:
            self._start_task(task)

    def _stop_serving(self, nodes: Iterable[str]) -> None:
        with self.lock:
            for key in nodes:
                self.tracker.stop_serving(key)
                self.unreported.pop(key, None)
                self._held_back.pop(key, None)
                self._all_served = None

    def _poll_statuses(self, guests: Mapping[str, Sequence[Guest]]) -> Mapping[str, GuestStatus]:
        """A failure here does not fail the poll: each guest keeps its last status."""
        claims = [guest.claim for some in guests.values() for guest in some if not guest.awaited]
        try:
            with _tracking_outage(self._status_outage):
                return parse_statuses(self.driver.status_of(claims)) if claims else {}
        except Unavailable:
            return {}

    def _poll_metrics(self) -> None:
        """Read the driver's metrics. They are optional, so a failure here does not fail the poll."""
        try:
            with _tracking_outage(self._metrics_outage):
                self._metrics = self.driver.metrics()
        except Unavailable:
            self._metrics = {}

    def _with_metrics(self, snapshot: Snapshot) -> Snapshot:
        key = snapshot.spec.id
        metrics = {**(self.extensions.metrics(key) if self.extensions else {}), **self._metrics.get(key, {})}
        metrics = valid_metrics(metrics)
        if failures := self._failed_builds.count(key):
            metrics["failed_builds"] = failures
        return replace(snapshot, metrics=metrics) if metrics else snapshot

    @contextmanager
    def _journalling(self) -> Iterator[None]:
        try:
            with self.lock:
                yield
        except Unavailable as error:
            self._journal_outage.failed(error.message)
            raise

    def _log_held_back(self, nodes: Iterable[str]) -> None:
        """Log each cause when it arises, and one line when a node has none left."""
        for key in nodes:
            with self.lock:
                node, causes = self.tracker.nodes.get(key), self.tracker.held_back_on(key)
                logged = set(self._held_back.pop(key, ()))
                if causes:
                    self._held_back[key] = causes
            name = node.spec.name if node else key
            for cause in causes:
                if cause not in logged:
                    event(LOG, "holding hardware back", logging.WARNING, node=name, claim=cause.claim, cause=cause.text)
            if logged and not causes:
                event(LOG, "no longer holding hardware back", node=name)

    def _log(self, what: str, order: Order, claim: Claim | None, reason: str) -> None:
        node = self.tracker.nodes.get(order.node)
        name = node.spec.name if node else order.node
        event(
            LOG,
            what,
            request=order.request_id,
            instance=claim and claim.instance,
            claim=order.claim,
            node=name,
            project=claim and claim.project,
            user=claim and claim.user,
            reason=reason,
        )


@contextmanager
def _tracking_outage(outage: Outage) -> Iterator[None]:
    """Turn any error in the block into `Unavailable`, and log it once for as long as the outage lasts."""
    try:
        yield
    except FAULTS as error:
        cause = error.message if isinstance(error, RoostError) else repr(error)
        outage.failed(cause)
        raise Unavailable(cause) from error
    outage.ended()
