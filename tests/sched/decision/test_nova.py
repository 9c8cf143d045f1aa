"""Nova's own filter and weigher classes, on the same hosts."""

import copy
import json
import subprocess
from pathlib import Path

import pytest

from roost.cli.local.cloud import OPTIONS
from roost.common import config
from roost.sched.decision.policy import load_policy
from tests.rig.ledger import configured
from tests.rig.needs import peer
from tests.sched.decision import reference
from tests.sched.decision.worlds import FILTERS, World, keys_read

pytestmark = pytest.mark.peers


def has_room(world, host, request):
    """What Placement would settle before Nova's filters run."""
    in_service = {**host, "disabled": False, "silent": False}
    return reference.Candidate(world, in_service, {**request, "group": None}).always()


@pytest.fixture(scope="module")
def nova():
    cases, ours = [], []
    for seed in range(60):
        world = World(seed, for_nova=True)
        for _ in range(10):
            request = world.request()
            settings = copy.deepcopy(world.settings)
            case = {"settings": settings, "hosts": world.hosts, "aggregates": world.aggregates, "request": request}
            case = copy.deepcopy(case)
            case["with_room"] = [host["name"] for host in world.hosts if has_room(world, host, request)]
            if request["group"] and request["group"]["policy"] == "soft-affinity":
                # Roost leaves builds in progress out for these, on purpose.
                for each in (
                    case["settings"]["filter_scheduler"],
                    *(a["metadata"] for a in case["aggregates"].values()),
                ):
                    each["io_ops_weight_multiplier"] = "0"
            cases.append(case)
            ours.append(world.decide(request))
            world.drift()
    command = [peer("openstack") / "python", Path(__file__).with_name("nova_side.py")]
    done = subprocess.run(command, input=json.dumps(cases), capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr[-3000:]
    return {**json.loads(done.stdout), "ours": ours}


def test_the_same_hosts_pass_and_the_same_one_wins(nova):
    for number, (verdict, (weights, order)) in enumerate(zip(nova["verdicts"], nova["ours"], strict=True)):
        theirs = verdict["weights"]
        assert weights == pytest.approx(theirs, rel=0, abs=1e-6), f"case {number}"
        assert not theirs or theirs[order[0]] == pytest.approx(max(theirs.values()), rel=0, abs=1e-6)
    assert sum(len(verdict["weights"]) > 1 for verdict in nova["verdicts"]) > 200


def test_every_filter_refused_some_host_in_those_cases(nova):
    refusers = {name for verdict in nova["verdicts"] for name in verdict["refusers"]}
    assert set(nova["filters"]) - refusers == {"AllHostsFilter", "NUMATopologyFilter", "PciPassthroughFilter"}
    assert set(FILTERS) <= set(nova["filters"])


def test_every_filter_and_weigher_of_nova_can_be_named(nova):
    lists = {"enabled_filters": ",".join(nova["filters"]), "weight_classes": ",".join(nova["weighers"])}
    conf = configured({"filter_scheduler": lists, "metrics": {"weight_setting": "cpu.percent=1"}})
    assert {each.name for each in load_policy(conf).weighers} == {path.split(".")[-1] for path in nova["weighers"]}
    assert config.warnings(conf) == []


def test_options_have_the_defaults_of_nova(nova):
    conf = configured(options=OPTIONS)
    missing = set()
    for section, defaults in nova["defaults"].items():
        missing |= defaults.keys() - set(conf[section])
        assert {key: conf[section][key] for key in defaults if key not in missing} == {
            key: value for key, value in defaults.items() if key not in missing
        }
    assert missing <= {
        *("discover_hosts_in_cells_interval", "max_placement_results", "workers", "track_instance_changes"),
        *("pci_in_placement", "query_placement_for_routed_network_aggregates"),
    }


def test_no_option_of_nova_is_taken_for_a_mistake(nova):
    conf = configured(options=OPTIONS)
    foreign = {
        section: {key: "x" for key in keys if key not in keys_read(conf, section)}
        for section, keys in nova["sections"].items()
    }
    assert sum(map(len, foreign.values())) > 500
    assert [w for w in config.warnings(configured(foreign, OPTIONS)) if "is an old name" not in w] == []
