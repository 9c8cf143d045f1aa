"""The dashboard and the alert rules in etc/, against Prometheus."""

import contextlib
import itertools
import json
import re
import shutil
import subprocess

import pytest
import yaml

from roost.testing import wait_until
from tests.rig.deployment import Deployment
from tests.rig.needs import ROOT, need
from tests.rig.servers import Prometheus

RULES = ROOT / "etc/alerts.yml"
DASHBOARD = json.loads((ROOT / "etc/dashboard.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
QUERIES = [(target["expr"], target["legendFormat"]) for panel in PANELS for target in panel["targets"]]

TROUBLES = {
    "RoostDaemonDown": {'up{job="roost-conductor"}': "1x60 0x60", 'up{job="roost-scheduler"}': "1x121"},
    "RoostNodesSilent": {'roost_nodes{state="down"}': "0x60 2x60"},
    "RoostSchedulerSheds": {"roost_shed_requests_total": "0x60 0+5x60"},
    "RoostDecisionsSlow": {
        'roost_decision_seconds_bucket{le="0.1"}': "0+100x60 6000+90x60",
        'roost_decision_seconds_bucket{le="0.5"}': "0+100x60 6000+100x60",
        'roost_decision_seconds_bucket{le="+Inf"}': "0+100x60 6000+100x60",
    },
    "RoostReservationsLapse": {'roost_claim_changes_total{change="lapsed"}': "0x60 0+1x60"},
    "RoostRefusals": {'roost_refusals_total{reason="VCPU"}': "0x60 0+1x60"},
    "RoostNearlyFull": {
        'roost_used{resource_class="VCPU"}': "89x60 91x60",
        'roost_capacity{resource_class="VCPU"}': "100x121",
    },
    "RoostFlavorNearlyOut": {'roost_flavor_room{flavor="small", zone="az1"}': "3x60 2x60"},
    "RoostQueueWaitsLong": {'roost_longest_wait_seconds{waits_for="room"}': "80000+60x121"},
    "RoostEvictionsStuck": {'roost_evictions_total{change="abandoned"}': "0x90 1x30"},
    "RoostRecoveryStuck": {'roost_recoveries{state="stranded"}': "0x60 1x60"},
}
"""For each alert, series with a value a minute, in promtool's notation: an hour that is sound, and one that is not."""


def test_each_alert_is_quiet_until_its_trouble_comes_and_then_fires(tmp_path):
    alerts = [rule["alert"] for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
    firing = 'group by (alertname) (ALERTS{alertstate="firing"})'
    tests = [
        {
            "name": alert,
            "interval": "1m",
            "input_series": [{"series": series, "values": values} for series, values in TROUBLES[alert].items()],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "1h", "exp_samples": []},
                {
                    "expr": firing,
                    "eval_time": "2h",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}],
                },
            ],
        }
        for alert in alerts
    ]
    (path := tmp_path / "tests.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": tests}))
    promtool = need(shutil.which("promtool"), "promtool")
    done = subprocess.run([promtool, "test", "rules", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_panels_use_the_chosen_data_source_and_do_not_overlap():
    [variable] = DASHBOARD["templating"]["list"]
    assert (variable["type"], variable["query"]) == ("datasource", "prometheus")
    assert {panel["datasource"]["uid"] for panel in PANELS} == {f"${{{variable['name']}}}"}
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])
    squares = [
        square
        for at in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for square in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert sorted(squares) == list(itertools.product(range(24), range(len(squares) // 24)))


def fault_of(prometheus, expression, legend=""):
    """Prometheus answers a misspelt name with no series, or with series that lack the label, and no error."""
    assert not re.search(r"![=~]|\b(or|unless|without)\b", expression), "these would hide a misspelt name"
    found = [
        each for each in prometheus.query(expression.replace("$__rate_interval", "1m")) if each["value"][1] != "NaN"
    ]
    if not found:
        return "no data"
    if "job=~" in expression and len({each["metric"].get("job") for each in found}) < 2:
        return "only one job"
    grouped = re.findall(r"\w+", " ".join(re.findall(r"\bby \((.*?)\)", expression)))
    labels = {*grouped, *re.findall(r"{{(.*?)}}", legend)} - {"le"}
    missing = sorted({label for each in found for label in labels - each["metric"].keys()})
    return f"no label {missing[0]}" if missing else None


@pytest.mark.long
def test_every_query_of_the_dashboard_has_data_from_daemons_at_work(rabbitmq, tmp_path):
    node = {"name": "cn", "resources": {"VCPU": 8}, "aggregates": ["rack"]}
    with contextlib.ExitStack() as stack:
        cloud = stack.enter_context(Deployment(tmp_path, rabbitmq.new_url(), f"sqlite:///{tmp_path}/roost.sqlite"))
        cloud.add("scheduler")
        cloud.add("conductor")
        cloud.add("agent", fleet={"nodes": [node], "aggregates": [{"name": "rack", "zone": "az1"}]})
        prometheus = stack.enter_context(Prometheus({f"roost-{name}": url for name, url in cloud.urls.items()}, RULES))
        api, numbers = cloud.ready(nodes=1).api, itertools.count()
        api.post("flavors", body={"name": "small", "resources": {"VCPU": 2}})
        api.post("instances", body={"name": "web", "flavor": "small", "count": 3})
        api.post("instances", body={"name": "job", "resources": {"VCPU": 4}, "queue": True})

        # The alerts' series are among the queries, to show that the troubles above are ones that daemons can report.
        left = dict.fromkeys([*QUERIES, *((series, "") for trouble in TROUBLES.values() for series in trouble)])

        def all_have_data():
            # Rates need counters that rise between scrapes, and enough refusals make an alert fire.
            [refused] = api.post("instances", body={"name": f"huge-{next(numbers)}", "resources": {"VCPU": 9}})
            api.await_instances([refused["id"]])
            for query in list(left):
                left[query] = fault_of(prometheus, *query)
                if not left[query]:
                    del left[query]
            return not left

        with contextlib.suppress(TimeoutError):
            wait_until(all_have_data)
        assert left == {}

        assert fault_of(prometheus, "max(roost_node)") == "no data"
        assert fault_of(prometheus, 'max(roost_nodes{status="up"})') == "no data"
        assert fault_of(prometheus, 'max(roost_nodes{state="upp"})') == "no data"
        assert fault_of(prometheus, "max by (status) (roost_nodes)") == "no label status"
        assert fault_of(prometheus, "max by (state) (roost_nodes)", "{{status}}") == "no label status"
        assert fault_of(prometheus, 'up{job=~"roost-(scheduler|condutor)"}') == "only one job"
        with pytest.raises(ValueError, match="parse error"):
            fault_of(prometheus, "max(roost_nodes")
