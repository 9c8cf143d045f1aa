"""Sets up the cloud of real processes that a benchmark measures."""

import contextlib
import json
import logging
import re
import tempfile
import time
import urllib.request

from roost.agent.drivers.simulated.driver import SimulatedDriver
from roost.common.claims import Claim
from roost.common.orders import GuestSpec
from roost.testing import wait_until
from tests.rig.deployment import Deployment
from tests.rig.ledger import configured, new_id
from tests.rig.servers import RabbitMQ

NODE = {"VCPU": 256, "MEMORY_MB": 262144, "DISK_GB": 2048}
SHAPE = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}
MAX_CLAIMS = 200_000


@contextlib.contextmanager
def private_cloud(database_server, settings=None):
    """Yields a `Deployment` with no daemons yet, and its broker. `database_server` is `MariaDB` or `PostgreSQL`."""
    logging.getLogger("oslo_messaging").setLevel(logging.ERROR)
    with (
        tempfile.TemporaryDirectory() as folder,
        RabbitMQ() as broker,
        database_server() as database,
        Deployment(folder, broker.new_url(), database.new_url(), settings) as cloud,
    ):
        yield cloud, broker


def fill(folder, fleet, nodes, node=NODE):
    """Guests that take 70% of each node's CPU and memory. The agent finds them, and reports their claims."""
    (folder / "fill.yaml").write_text(json.dumps(fleet))
    settings = {"DEFAULT": {"state_path": folder / "agent"}, "agent": {"fleet": folder / "fill.yaml"}}
    each = min(20, MAX_CLAIMS // nodes)
    amounts = {name: round(0.7 * total / each) for name, total in node.items() if name != "DISK_GB"}
    with contextlib.closing(SimulatedDriver(configured(settings, [SimulatedDriver.options]))) as driver:
        for spec in driver.nodes():
            for _ in range(each):
                claim = Claim(new_id(), new_id(), spec.id, {spec.id: amounts}, "default", "bench", f"req-{new_id()}")
                driver.create(claim, GuestSpec("filler"))
    return each * nodes


def metric(cloud, name):
    with urllib.request.urlopen(f"{cloud.urls['scheduler']}/metrics") as answer:
        found = re.search(rf"^{re.escape(name)} (\S+)", answer.read().decode(), re.MULTILINE)
    return float(found[1]) if found else 0


def nodes_up(cloud):
    return metric(cloud, 'roost_nodes{state="up"}')


def await_nodes(cloud, nodes):
    """Wait until all are up, and the scheduler has worked off the reports of their registration."""
    wait_until(lambda: time.sleep(1 + nodes / 20_000) or nodes_up(cloud) == nodes, 900)
    wait_until(lambda: time.sleep(nodes / 20_000) or not metric(cloud, "roost_reports_waiting"), 900)
