"""roost-agent: its options, and how it starts, reloads and stops."""

import contextlib
import time
from collections.abc import Collection

from oslo_config import cfg

from roost.agent import discovery
from roost.agent.agent import Agent
from roost.agent.background import Background
from roost.agent.claims.journal import Journal
from roost.agent.claims.tracker import ResourceTracker
from roost.agent.drivers.base import Driver
from roost.agent.resources import loading
from roost.agent.rpc import AgentHandlers
from roost.agent.state_dir import node_id, state_folder
from roost.agent.trash.restoring import DiskRestorer
from roost.common import bus, config
from roost.common.claims import Claim
from roost.common.clients import AgentClient, ConductorClient, SchedulerClient
from roost.common.daemon.threads import spawn
from roost.common.errors import InvalidInput, RoostError
from roost.common.options import Options
from roost.common.plugins import FAULTS, load_plugin
from roost.common.resources import NodeFacts, NodeSpec

CALL_TIMEOUT_S = 15.0
READY_WAIT_S = 20.0
"""How long start-up waits for the first reports to reach the ledger. Until they do, operations are refused."""
SHUTDOWN_WAIT_S = 3.0
"""How long shutdown waits for the broker. Unsent changes are in the journal, and are reported at the next start."""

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
            cfg.FloatOpt(
                "trash_days",
                default=7.0,
                min=0,
                max=36500,
                help="Days for which a disk that Roost discards without its owner's order stays in the trash. A "
                "change holds for disks that are discarded after it.",
            ),
        ],
    },
    *discovery.OPTIONS,
    *loading.OPTIONS,
]


class AgentService:
    def __init__(self, conf: cfg.ConfigOpts, via: bus.Bus) -> None:
        self._bus = via
        self._conf = conf
        discovery.check_options(conf)
        self._extensions = loading.NodeExtensions(conf)
        driver = load_plugin("roost.drivers", conf.agent.driver, Driver, "[agent] driver")
        config.register(conf, driver.options)
        self.driver = driver(conf)
        self._restorer = DiskRestorer()
        self._background = Background(conf, self.driver, self._restorer)
        self.reported = self._background.reported

    def start(self) -> None:
        with contextlib.ExitStack() as undo:
            undo.callback(self.driver.close)
            self._journal = Journal(state_folder(self._conf) / "journal.sqlite")
            undo.callback(self._journal.close)
            self._extensions.prepare(node_id(self._conf), self._first_nodes())
            self.agent = Agent(
                self._conf.host,
                ResourceTracker(self._journal, time.monotonic, [self._objection], self.driver.boot_id()),
                self.driver,
                SchedulerClient(self._bus, CALL_TIMEOUT_S),
                ConductorClient(self._bus, CALL_TIMEOUT_S),
                self._conf.report_interval,
                self._background.start_task,
                self._extensions,
            )
            self._background.attach(self.agent)
            handlers = AgentHandlers(self.agent, self._background, self._restorer)
            self._server = self._bus.serve(bus.AGENT, self._conf.host, bus.Endpoint(AgentClient.methods, handlers))
            undo.pop_all()
        self._background.start()

    def await_first_reports(self) -> None:
        """Wait until the nodes take operations. An outage of the driver or the scheduler ends the wait."""
        spawn(self._await_first_reports).join(READY_WAIT_S)

    def reload(self, conf: cfg.ConfigOpts) -> None:
        config.register(conf, self.driver.options)
        _check_unchanged(self._conf, conf)
        discovery.check_options(conf)
        fresh = loading.NodeExtensions(conf)
        machine, described = node_id(conf), self._extensions.described
        if any(node.id == machine for node in described):
            discovery.this_machine(conf, NodeFacts())  # raises if an option does not fit the machine
        fresh.prepare(machine, described)
        self.driver.reload(conf)
        self._extensions = self.agent.extensions = fresh
        self._conf = self._background.conf = conf
        self.agent.interval_s = conf.report_interval
        self._background.report_everything()

    def stop(self) -> None:
        """Waits for driver tasks in progress, but only briefly for anything that needs the broker."""
        server_stopping = spawn(self._server.stop)
        threads = self._background.stop()
        end = time.monotonic() + SHUTDOWN_WAIT_S
        for thread in (server_stopping, *threads):
            thread.join(max(0, end - time.monotonic()))
        with self.agent.lock:
            self._journal.close()
        self.driver.close()

    def _await_first_reports(self) -> None:
        end = time.monotonic() + READY_WAIT_S
        self._background.first_try_ended.wait(READY_WAIT_S)
        with contextlib.suppress(RoostError):
            while self.reported.is_set() and time.monotonic() < end and not self.agent.is_heard():
                time.sleep(0.02)

    def _first_nodes(self) -> list[NodeSpec]:
        """An option that does not fit the machine stops start-up. An outage does not: the first poll logs it."""
        try:
            return list(self.driver.nodes())
        except InvalidInput:
            raise
        except FAULTS:
            return []

    def _objection(self, node: NodeSpec, held: Collection[Claim], claim: Claim) -> str | None:
        return self._extensions.objection(node, held, claim)


def _check_unchanged(old: cfg.ConfigOpts, new: cfg.ConfigOpts) -> None:
    """The agent's address, journal and driver are fixed while it runs."""
    pairs = {
        "[DEFAULT] host": (old.host, new.host),
        "[DEFAULT] state_path": (old.state_path, new.state_path),
        "[agent] driver": (old.agent.driver, new.agent.driver),
    }
    for option, (before, after) in pairs.items():
        if before != after:
            raise InvalidInput(f"{option} has changed, which takes a restart")
