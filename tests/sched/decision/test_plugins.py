"""Third parties' filters and weighers: the example in the docs, and ones that go wrong."""

import re
import tomllib

import pytest
from msgspec.structs import replace

from roost.common import config
from roost.common.errors import InvalidInput, NoValidHost, PluginFailed
from roost.common.resources import NodeFacts
from roost.sched.decision.policy import load_policy
from tests.rig.ledger import Ledger
from tests.rig.needs import ROOT

FLEET = {"nodes": [{"name": "n{n}", "count": 3, "resources": {"VCPU": 8}}]}
FAULTY = """
import sys
import numpy as np
from roost.common.errors import InvalidInput
from roost.sched.filters.base import Filter, HostFilter, Rule
from roost.sched.weights.base import Weigher

def objection():
    raise InvalidInput("the hint is wrong")

def act(ask, faults, otherwise):
    return faults.get(ask.request.flavor, lambda: otherwise)()

class Vector(Filter):
    def rules(self, hosts, ask, alive):
        none = np.zeros(hosts.size, bool)
        return act(ask, {
            "rules raises": lambda: 1 / 0,
            "rules exits": sys.exit,
            "rules objects": objection,
            "rules gives None": lambda: None,
            "rules writes": lambda: alive.fill(True),
            "short mask": lambda: [Rule("r", none[:1], str)],
            "mask of numbers": lambda: [Rule("r", np.ones(hosts.size), str)],
            "why raises": lambda: [Rule("r", none, lambda host: 1 / 0)],
            "ever raises": lambda: [Rule("r", none, str, lambda: 1 / 0)],
            "shortfall is NaN": lambda: [Rule("r", none, str, None, lambda: np.nan)],
        }, ())

class Single(HostFilter):
    def refuse(self, host, ask):
        return act(ask, {"refuse gives True": lambda: True}, None)

class Scale(Weigher):
    def observe(self, hosts, ask):
        act(ask, {"observe raises": lambda: 1 / 0}, None)

    def weigh(self, hosts, ask, rows):
        return act(ask, {
            "weigh raises": lambda: hosts.column("bad", lambda host: 1 / 0),
            "short vector": lambda: [1.0],
            "NaN": lambda: [1, np.nan, 2],
            "infinity": lambda: [1, np.inf, 2],
            "words": lambda: ["a", "b", "c"],
        }, [0, 1, 0])

class Stillborn(Weigher):
    weigh = None

    def __init__(self, conf):
        raise OSError("no licence")
"""


def as_ini(groups):
    return "\n".join(line for name, own in groups.items() for line in (f"[{name}]", *map(" = ".join, own.items())))


@pytest.fixture
def faulty(install):
    kinds = {"roost.filters": ["Vector", "Single", "Absent"], "roost.weighers": ["Scale", "Stillborn", "Vector"]}
    points = {group: {name: f"site_rules:{name}" for name in names} for group, names in kinds.items()}
    install("site_rules", FAULTY, as_ini(points))


def test_the_example_in_the_docs(install, tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/filter-plugins.md").read_text(), re.DOTALL))
    assert len(blocks["python"].splitlines()) <= 20
    install("site_rules", blocks["python"], as_ini(tomllib.loads(blocks["toml"])["project"]["entry-points"]))
    (tmp_path / "roost.conf").write_text(blocks["ini"])
    conf = config.load(["--config-file", str(tmp_path / "roost.conf")])
    ledger = Ledger(FLEET)
    ledger.policy = load_policy(conf)
    for name, celsius in (("n1", 29), ("n2", 25), ("n3", 20)):
        ledger.cache.put(replace(ledger.host(name).node, facts=NodeFacts(capabilities={"celsius": celsius})))
    assert [each.node_name for each in ledger.select({"VCPU": 1})[0]] == ["n3", "n2"]
    with pytest.raises(NoValidHost, match="NotHotFilter 0"):
        ledger.place({"VCPU": 1}, force=["n1"])
    assert config.warnings(conf) == []


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        (
            "Vector",
            ["rules raises", "rules exits", "rules gives None", "rules writes", "short mask", "mask of numbers"],
        ),
        ("Vector", ["why raises", "ever raises", "shortfall is NaN"]),
        ("Single", ["refuse gives True"]),
        ("Scale", ["observe raises", "weigh raises", "short vector", "NaN", "infinity", "words"]),
    ],
)
def test_a_fault_fails_that_request_alone_by_name(faulty, name, faults):
    ledger = Ledger(FLEET, {"filter_scheduler": {"enabled_filters": "Vector, x.y.Single", "weight_classes": "Scale"}})
    for fault in faults:
        held = len(ledger.cache.claims)
        with pytest.raises(PluginFailed, match=f"^{name} failed") as failure:
            ledger.select({"VCPU": 1}, 2, flavor=fault)
        assert failure.value.kwargs == {"plugin": name}
        assert len(ledger.cache.claims) == held
        assert ledger.place({"VCPU": 1}).node_name == "n2"


def test_a_plugin_may_call_the_input_wrong(faulty):
    with pytest.raises(InvalidInput, match=r"^Vector: the hint is wrong"):
        Ledger(FLEET, {"filter_scheduler": {"enabled_filters": "Vector"}}).place({"VCPU": 1}, flavor="rules objects")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enabled_filters": "Absent"}, "names Absent, which cannot be loaded"),
        ({"enabled_filters": "JsonFiltre"}, "names 'JsonFiltre', .* did you mean JsonFilter"),
        ({"enabled_filters": "Single", "available_filters": "site.Vector"}, "Single, which available_filters leaves"),
        ({"weight_classes": "nova.scheduler.weights.ram.RamWeigher"}, "did you mean RAMWeigher"),
        ({"weight_classes": "Stillborn"}, "names Stillborn, which cannot start: OSError: no licence"),
        ({"weight_classes": "Vector"}, "names Vector, which is not a Weigher"),
    ],
)
def test_what_cannot_be_loaded_stops_start_up_by_name(faulty, options, message):
    with pytest.raises(InvalidInput, match=message):
        Ledger(FLEET, {"filter_scheduler": options})
