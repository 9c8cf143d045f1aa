import re

import pytest

from roost.agent import discovery
from roost.agent.resources import loading
from roost.common.claims import Claim
from roost.common.context import Context
from roost.common.errors import InvalidInput, NoValidHost, PluginFailed
from roost.common.names import CPU_MHZ, EGRESS_KBPS, INGRESS_KBPS
from roost.common.resources import Inventory, NodeFacts, NodeSpec
from tests.agent.discovery.sysfs import AMPERE, Server, totals
from tests.rig.ledger import Ledger, configured, new_id
from tests.rig.needs import ROOT

PAGE = (ROOT / "docs/resource-plugins.md").read_text()
FLEET = {"nodes": [{"name": "cn", "resources": {"VCPU": 8, EGRESS_KBPS: 10**6, INGRESS_KBPS: 10**6, CPU_MHZ: 8000}}]}

FAULTY = """
import sys
from roost.agent.resources import ResourcePlugin
from roost.common.resources import Inventory
from roost.sched.resources import Demand

class Half(ResourcePlugin):
    def inventories(self, node):
        if node.name == "exits":
            sys.exit()
        return {"CUSTOM_X": Inventory({"well": 3, "negative": -1}[node.name])}
    def stats(self, node):
        return {"x": 1, "unknown": float("nan")}
    def objection(self, node, held, claim):
        return 1 / 0

class OtherHalf(Demand):
    def amounts(self, request):
        if request.flavor == "exits":
            sys.exit()
        return {"": {}, "negative": {"VCPU": -1}, "strange": {"x": 1}, "half": {"VCPU": 0.5}}[request.flavor]
"""


def using(plugin):
    return {section: {"resource_plugins": plugin} for section in ("agent", "scheduler")}


@pytest.fixture
def faulty(install):
    points = "[roost.agent.resources]\nfaulty = faulty:Half\n[roost.scheduler.resources]\nfaulty = faulty:OtherHalf"
    install("faulty", FAULTY, points)
    return using("faulty")


class Machine:
    """A generated server with one plug-in."""

    def __init__(self, server, plugin, **options):
        settings = server.settings(agent={"resource_plugins": plugin}, **{plugin: options})
        settings["DEFAULT"] = {"state_path": server.folder, "reserved_host_cpus": 2}
        conf = configured(settings, [*discovery.OPTIONS, *loading.OPTIONS])
        self.described = discovery.this_machine(conf, NodeFacts())
        self.additions = loading.NodeExtensions(conf)
        self.additions.prepare(self.described.id, [])

    def look(self):
        other = NodeSpec(new_id(), "elsewhere", {"VCPU": Inventory(1)})
        untouched, node = self.additions.added_to([other, self.described])
        assert untouched is other
        return node


def test_the_example_in_the_docs(install, local_cloud):
    blocks = [re.search(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL)[1] for kind in ("python", "ini")]
    install("seats", *blocks)
    cloud = local_cloud(FLEET, using("seats"))

    def build(name, cpus, project):
        request = {"name": name, "resources": {"VCPU": cpus}, "extra_specs": {"licence:needed": "yes"}}
        [made] = cloud.conductor.build_instances(Context(project_id=project), request)
        return cloud.settled(made.id)

    assert build("v1", 3, "red").state == "active"
    assert "short of 1 CUSTOM_SEAT" in build("v2", 2, "red").reason
    assert "seats objects: the node's seats belong to another project" in build("v3", 1, "blue").reason
    node = cloud.scheduler.get_node(Context(), "cn")
    pulse, facts = cloud.services["scheduler"].core.loop.read(
        Context(), lambda cache: (cache.heartbeats[node.id], cache.nodes[node.id].facts)
    )
    assert (pulse.metrics, facts.capabilities["licence:edition"]) == ({"licence.days_left": 90}, "standard")


@pytest.mark.parametrize("flavor", ["missing", "negative", "strange", "half", "exits"])
def test_a_demand_that_fails_fails_its_request_alone(faulty, flavor):
    ledger = Ledger(FLEET, faulty)
    with pytest.raises(PluginFailed, match="the resource plug-in faulty failed"):
        ledger.place({"VCPU": 8}, flavor=flavor)
    assert ledger.place({"VCPU": 8}).node_name == "cn"


@pytest.mark.parametrize("name", ["missing", "negative", "exits"])
def test_a_node_keeps_its_inventory_while_a_plugin_fails(faulty, caplog, name):
    found, key = loading.NodeExtensions(configured(faulty, loading.OPTIONS)), new_id()
    [node] = found.added_to([NodeSpec(key, "well", {})])
    assert (totals(node), found.metrics(key)) == ({"CUSTOM_X": 3}, {"x": 1})
    for _ in range(3):
        [node] = found.added_to([NodeSpec(key, name, {})])
    assert (totals(node), found.metrics(key)) == ({"CUSTOM_X": 3}, {})
    assert len([line for line in caplog.messages if "plug-in faulty is unavailable" in line]) == 1
    assert "plug-in faulty failed: ZeroDivisionError" in found.objection(node, [], Claim(key, key, key, {}))


def test_a_plugin_that_is_not_installed_stops_start_up():
    with pytest.raises(InvalidInput, match=r"\[scheduler\] resource_plugins .* did you mean bandwidth"):
        Ledger(FLEET, {"scheduler": {"resource_plugins": "bandwith"}})
    with pytest.raises(InvalidInput, match=r"\[agent\] resource_plugins .* did you mean load"):
        loading.NodeExtensions(configured({"agent": {"resource_plugins": "laod"}}, loading.OPTIONS))


def test_demand_is_consumed_at_once():
    ledger = Ledger(FLEET)
    specs = {"bandwidth:egress_mbps": 600, "bandwidth:ingress_mbps": "10", "cpu_performance:mhz": 1500}
    claim = ledger.place({"VCPU": 1}, extra_specs=specs | {"resources:VCPU": 2}).decision
    assert claim.resources == {"VCPU": 2, EGRESS_KBPS: 600_000, INGRESS_KBPS: 10_000, CPU_MHZ: 3000}
    with pytest.raises(NoValidHost, match=EGRESS_KBPS):
        ledger.place({"VCPU": 1}, extra_specs=specs)


def test_cpus_that_the_image_pins_are_charged_their_cycles():
    ledger = Ledger({"nodes": [{"name": "cn", "resources": {"PCPU": 4, "MEMORY_MB": 1024, CPU_MHZ: 8000}}]})
    specs, image = {"cpu_performance:mhz": 1000, "hw:cpu_thread_policy": "prefer"}, {"hw_cpu_policy": "dedicated"}
    claim = ledger.place({"VCPU": 2, "MEMORY_MB": 512}, extra_specs=specs, image_properties=image).decision
    assert claim.resources == {"PCPU": 2, "MEMORY_MB": 512, CPU_MHZ: 2000}


@pytest.mark.parametrize(
    ("specs", "complaint"),
    [
        ({"bandwidth:egress_mbps": "-1"}, "bandwidth:egress_mbps must be a whole number"),
        ({"bandwidth:egress_mbps": 10**7}, "from 0 to 2147483"),
        ({" bandwidth:egress_mbps ": "x"}, "bandwidth:egress_mbps must be a whole number"),
        ({"bandwidth:egres_mbps": 1}, "did you mean bandwidth:egress_mbps"),
        ({"cpu_performance:mhz": "2GHz"}, "cpu_performance:mhz must be a whole number"),
        ({"cpu_performance:mhz": 1, "resources:VCPU": 0, "resources:DISK_GB": 1}, "needs from 1 to"),
    ],
)
def test_a_malformed_demand_is_an_input_error(specs, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        Ledger(FLEET).place({"VCPU": 1}, extra_specs=specs)


def test_bandwidth_is_that_of_the_links(tmp_path):
    server = Server(tmp_path)
    for name, mbps in {"eno1": 1000, "ens1": 25000, "ens1v0": 25000, "down": -1}.items():
        server.link(name, mbps)
    server.write("sys/class/net/ens1v0/device/physfn", "")
    server.link("bond0", 50000, physical=False)

    def egress(**options):
        return Machine(server, "bandwidth", **options).look().inventories.get(EGRESS_KBPS)

    assert egress() == Inventory(26_000_000, max_unit=25_000_000)
    assert egress(interfaces="bond0", reserved_mbps=1000, allocation_ratio=2).capacity == 98_000_000
    assert (egress(mbps=100).total, egress(interfaces="down")) == (100_000, None)
    with pytest.raises(InvalidInput, match=r"\[bandwidth\] interfaces has 'eth9'"):
        egress(interfaces="eth9")


def test_cpu_performance_is_the_rated_speed(tmp_path):
    machine = Machine(Server(tmp_path), "cpu_performance")
    node = machine.look()
    assert (totals(node)[CPU_MHZ], node.facts.capabilities["cpu_performance:mhz"]) == (14 * 2100, "2100")
    claims = [Claim(new_id(), new_id(), node.id, {node.id: {"VCPU": 2, CPU_MHZ: mhz}}) for mhz in (4200, 6000)]
    fits, too_fast = (machine.additions.objection(node, [], claim) for claim in claims)
    assert fits is None
    assert too_fast.endswith("each CPU must give 3000 MHz, and these give 2100")


def test_a_speed_that_the_kernel_lacks_must_be_stated(tmp_path):
    server = Server(tmp_path, arch="aarch64", cpuinfo=AMPERE)
    with pytest.raises(InvalidInput, match=r"set \[cpu_performance\] mhz"):
        Machine(server, "cpu_performance")
    assert totals(Machine(server, "cpu_performance", mhz=3000).look())[CPU_MHZ] == 42000


def test_load_is_measured_between_looks(tmp_path):
    server = Server(tmp_path)
    machine = Machine(server, "load")
    assert machine.look() == machine.described
    assert machine.additions.metrics(machine.described.id)["cpu.percent"] == 20
    server.write("proc/stat", "cpu  140 10 115 820 10 2 3 0 0 0")
    for _ in range(2):
        machine.look()
        metrics = machine.additions.metrics(machine.described.id)
        modes = [metrics[f"cpu.{mode}.percent"] for mode in ("user", "kernel", "idle", "iowait")]
        assert (metrics["cpu.percent"], modes) == (80, [50, 20, 20, 10])
    assert (metrics["cpu.user.time"], metrics["cpu.frequency"]) == (1.5e9, 2100)


def test_the_load_of_this_machine_reaches_the_scheduler(local_cloud):
    cloud = local_cloud()
    cloud.start_agent()
    [pulse] = cloud.services["scheduler"].core.loop.read(Context(), lambda cache: list(cache.heartbeats.values()))
    assert 0 < pulse.metrics["cpu.percent"] <= 100
