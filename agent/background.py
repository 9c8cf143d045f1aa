"""The threads that run an agent's steps: driver tasks, reports, casts and housekeeping."""

import logging
import random
import threading
import time
from collections.abc import Callable
from concurrent import futures
from functools import partial

from oslo_config import cfg

from roost.agent import discovery
from roost.agent.agent import Agent
from roost.agent.claims.tracker import Task
from roost.agent.drivers.base import Driver
from roost.agent.reporter import RETRY_S, Reporter
from roost.agent.state_dir import node_id
from roost.agent.tasks.driver_threads import DriverThreads
from roost.agent.trash.expiry import TrashExpiry
from roost.agent.trash.restoring import DiskRestorer
from roost.common.daemon.systemd import ThreadMonitor
from roost.common.daemon.threads import spawn
from roost.common.errors import Unavailable
from roost.common.logs import Outage
from roost.common.orders import Ack
from roost.common.plugins import FAULTS

LOG = logging.getLogger(__name__)

IMAGE_WATCH_S = 1.0


class Background:
    """Call `attach`, `start` and `stop`, in that order. Tasks can be started once it is attached."""

    def __init__(self, conf: cfg.ConfigOpts, driver: Driver, restorer: DiskRestorer) -> None:
        self.conf = conf
        self._driver = driver
        self._restorer = restorer
        self.reported = threading.Event()
        """Set once every node has been registered and has sent its first snapshot."""
        self.first_try_ended = threading.Event()
        self._stopping = threading.Event()
        self._hurry = threading.Event()
        self._turn_now = threading.Event()
        self._cast_now = threading.Event()
        self._poll_now = threading.Event()
        self._read_trash_now = threading.Event()
        self._expiry = TrashExpiry(driver, time.time, time.monotonic)
        self._trash_faults = Outage(LOG, "the trash")
        self._workers = DriverThreads(conf.max_concurrent_builds or 1000, self._perform)
        self._image_faults = Outage(LOG, "watching the images")
        self._watches_images = False
        self._threads: list[threading.Thread] = []

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def attach(self, agent: Agent) -> None:
        self._agent = agent
        _attempt(self._trash_faults, self._expiry.look)  # or the first report would offer the trash's room

    def start(self) -> None:
        self._threads.extend(
            spawn(each) for each in (self._keep_reporting, self._keep_casting, self._keep_checking_host)
        )

    def stop(self) -> list[threading.Thread]:
        """Waits for driver tasks in progress. Returns the threads, which end soon unless they wait for the broker."""
        self._workers.stop()
        for signal in (self._stopping, self._turn_now, self._cast_now, self._read_trash_now):
            signal.set()
        return list(self._threads)

    def report_everything(self) -> None:
        self._hurry.set()
        self._turn_now.set()

    def cast_soon(self) -> None:
        self._cast_now.set()

    def read_trash_soon(self) -> None:
        self._read_trash_now.set()

    def start_task(self, task: Task) -> futures.Future[Ack]:
        future = self._workers.submit(task)
        future.add_done_callback(self._task_ended)
        return future

    def _perform(self, task: Task) -> Ack:
        self._restorer.wait_for(task.claim.instance)
        ack = self._agent.perform(task)
        if task.order.trash:
            self._read_trash_now.set()
        return ack

    def _task_ended(self, _: object) -> None:
        self._cast_now.set()
        if self._agent.unreported:
            self._turn_now.set()

    def _keep_reporting(self) -> None:
        reporter, faults = Reporter(self._agent, time.monotonic, random.Random()), Outage(LOG, "reporting")
        monitor = ThreadMonitor("the agent's reporting")
        while not self._stopping.is_set():
            monitor.beat()
            if self._poll_now.is_set():
                self._poll_now.clear()
                _attempt(faults, self._agent.look)  # unlike `hurry`, this reports only the nodes that have changed
            succeeded = _attempt(faults, lambda: reporter.turn(self.conf.agent.poll_interval))
            if reporter.caught_up:
                self.reported.set()
            if reporter.caught_up or reporter.is_failing or not succeeded:
                self.first_try_ended.set()
            self._cast_now.set()
            monitor.suspend()
            if self._turn_now.wait(reporter.pause_s if succeeded else min(RETRY_S, self.conf.agent.poll_interval)):
                self._turn_now.clear()
            if self._hurry.is_set():
                self._hurry.clear()
                reporter.hurry()

    def _keep_checking_host(self) -> None:
        """Expire the trash and check the host. It has its own thread, as erasing a disk or reading a pool is slow."""
        host_faults, warnings = Outage(LOG, "checking the host"), discovery.WarningLog(self._agent.journal_view)
        machine = node_id(self.conf)
        while not self._stopping.is_set():
            _attempt(self._trash_faults, self._expire_trash)
            if node := self._agent.tracker.nodes.get(machine):
                _attempt(host_faults, partial(warnings.check, self.conf, node.spec))
            if not self._watches_images:
                _attempt(self._image_faults, self._watch_images_if_possible)
            if self._read_trash_now.wait(self.conf.agent.poll_interval):
                self._read_trash_now.clear()

    def _expire_trash(self) -> None:
        if self._expiry.look():
            self._poll_soon()
        if self._expiry.empty_overdue():
            self._read_trash_now.set()

    def _watch_images_if_possible(self) -> None:
        """A driver may have no `images_version` until it has reached its service, so this is tried again."""
        if self._driver.images_version() is not None:
            self._watches_images = True
            self._threads.append(spawn(self._watch_images))

    def _watch_images(self) -> None:
        """Someone who has copied an image to the node expects to use it at once, and not after the next poll."""
        seen = None

        def look() -> None:
            nonlocal seen
            if (version := self._driver.images_version()) != seen:
                seen = version
                self._poll_soon()

        while not self._stopping.wait(IMAGE_WATCH_S):
            _attempt(self._image_faults, look)

    def _poll_soon(self) -> None:
        self._poll_now.set()
        self._turn_now.set()

    def _keep_casting(self) -> None:
        faults, monitor = Outage(LOG, "casting"), ThreadMonitor("the agent's casting")

        def drain() -> None:
            monitor.beat()
            while self._agent.send_usages():
                monitor.beat()

        last = False
        while not last:
            self._cast_now.wait()
            self._cast_now.clear()
            last = self._stopping.is_set()
            if not _attempt(faults, drain):
                self._stopping.wait(RETRY_S)
                self._cast_now.set()
            monitor.suspend()


def _attempt(faults: Outage, step: Callable[[], object]) -> bool:
    """Run a step, and return False if it fails. `Unavailable` is already logged; other errors are logged here, once."""
    try:
        step()
    except Unavailable:
        return False
    except FAULTS as error:
        if faults.cause is None:
            LOG.debug("a step failed", exc_info=True)
        faults.failed(repr(error))
        return False
    faults.ended()
    return True
