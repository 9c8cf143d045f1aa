"""roost-agent: the threads that run an agent's steps, and its RPC methods."""

import logging
import random
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Annotated

from msgspec import Meta
from oslo_config import cfg

from roost.agent import discovery
from roost.agent.agent import Agent
from roost.agent.drivers.base import Driver
from roost.agent.journal import Journal
from roost.agent.state import state_folder
from roost.agent.tracker import ResourceTracker, Task
from roost.common import bus, config
from roost.common.clients import ConductorClient, SchedulerClient
from roost.common.context import Context, Role
from roost.common.daemon import spawn
from roost.common.errors import RoostError
from roost.common.logs import Outage
from roost.common.options import Options
from roost.common.orders import Ack, Order, Outcome
from roost.common.plugins import load_plugin
from roost.common.requests import Ids
from roost.common.resources import NodeSpec
from roost.common.views import Holdings

LOG = logging.getLogger(__name__)

ORDER_WAIT_S = 2.0
"""How long a call waits for the driver before it answers that the order is pending."""
CALL_TIMEOUT_S = 15.0
RETRY_S = 1.0

OPTIONS: list[Options] = [
    {
        "DEFAULT": [
            cfg.IntOpt(
                "max_concurrent_builds",
                default=10,
                min=0,
                max=1000,
                help="How many guests the driver works on at once. 0 means 1000.",
            )
        ],
        "agent": [
            cfg.StrOpt("driver", default="simulated", help="What runs guests: simulated, libvirt, podman or ironic."),
            cfg.FloatOpt(
                "poll_interval",
                default=10.0,
                min=0.05,
                help="Seconds between looks at the nodes and guests. A change is reported at once.",
            ),
        ],
    },
    *discovery.OPTIONS,
]


class AgentService:
    def __init__(self, conf: cfg.ConfigOpts, via: bus.Bus) -> None:
        self._bus = via
        self._conf = conf
        driver = load_plugin("roost.drivers", conf.agent.driver, Driver, "[agent] driver")
        config.register(conf, driver.options)
        self.driver = driver(conf)
        self.reported = threading.Event()
        """Set once every node has been registered and has sent its first snapshot."""
        self._stopping = threading.Event()
        self._look_now = threading.Event()
        self._cast_now = threading.Event()
        self._workers = futures.ThreadPoolExecutor(conf.max_concurrent_builds or 1000, "driver")

    def start(self) -> None:
        self._journal = Journal(state_folder(self._conf) / "journal.sqlite")
        self.agent = Agent(
            self._conf.host,
            ResourceTracker(self._journal, time.monotonic),
            self.driver,
            SchedulerClient(self._bus, CALL_TIMEOUT_S),
            ConductorClient(self._bus, CALL_TIMEOUT_S),
            self._conf.report_interval,
            self._start_task,
        )
        self._server = self._bus.serve(bus.AGENT, self._conf.host, bus.Endpoint(self))
        self._threads = [spawn(self._keep_reporting), spawn(self._keep_casting)]

    def reload(self, conf: cfg.ConfigOpts) -> None:
        config.register(conf, self.driver.options)
        self.driver.reload(conf)
        self._conf, self.agent.interval_s = conf, conf.report_interval
        self._look_now.set()

    def stop(self) -> None:
        self._server.stop()
        self._workers.shutdown(cancel_futures=True)
        self._stopping.set()
        self._look_now.set()
        self._cast_now.set()
        for thread in self._threads:
            thread.join()
        self._journal.close()
        self.driver.close()

    @bus.method
    def execute_orders(self, context: Context, orders: Annotated[list[Order], Meta(max_length=1000)]) -> list[Ack]:
        context.require(Role.ADMIN)
        results = [self._start_task(each) if isinstance(each, Task) else each for each in self.agent.accept(orders)]
        done, _ = futures.wait([each for each in results if isinstance(each, futures.Future)], ORDER_WAIT_S)
        self._cast_now.set()
        pending = Ack(Outcome.PENDING)
        return [each if isinstance(each, Ack) else each.result() if each in done else pending for each in results]

    @bus.method
    def get_holdings(self, context: Context, nodes: Ids) -> Holdings:
        context.require(Role.ADMIN)
        return self.agent.holdings(nodes)

    def _start_task(self, task: Task) -> futures.Future[Ack]:
        future = self._workers.submit(self.agent.perform, task)
        future.add_done_callback(lambda _: self._cast_now.set())
        return future

    def _keep_reporting(self) -> None:
        driver, scheduler = Outage(LOG, "the driver's view of its nodes"), Outage(LOG, "the scheduler")
        conductor = Outage(LOG, "the list of drop orders")
        due = 0.0

        def look() -> None:
            new[:] = self.agent.look()

        def report() -> None:
            nonlocal due
            self.agent.register(new)
            everything = time.monotonic() >= due
            self.agent.report(everything=everything)
            if everything:
                due = time.monotonic() + self.agent.interval_s * random.uniform(0.9, 1.1)
            self.reported.set()

        while not self._stopping.is_set():
            new: list[NodeSpec] = []
            well = _attempt(driver, look) and _attempt(scheduler, report)
            if any(node.returning for node in list(self.agent.tracker.nodes.values())):
                well = False
                _attempt(conductor, self.agent.fetch_drop_orders)
            self._cast_now.set()
            pause = min(self._conf.agent.poll_interval, max(0, due - time.monotonic()) if well else RETRY_S)
            if self._look_now.wait(pause):
                self._look_now.clear()
                due = 0

    def _keep_casting(self) -> None:
        outage = Outage(LOG, "the way to the scheduler")

        def drain() -> None:
            while self.agent.send_usages():
                pass

        while True:
            self._cast_now.wait()
            self._cast_now.clear()
            last = self._stopping.is_set()
            if not _attempt(outage, drain) and not last:
                self._stopping.wait(RETRY_S)
                self._cast_now.set()
            if last:
                return


def _attempt(outage: Outage, step: Callable[[], None]) -> bool:
    """A step that fails is logged once for as long as it keeps failing, and never ends its thread."""
    try:
        step()
    except Exception as error:
        outage.failed(error.message if isinstance(error, RoostError) else repr(error))
        return False
    outage.ended()
    return True
