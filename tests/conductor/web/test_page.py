"""The fleet page, in a real browser."""

import contextlib
import urllib.request

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from roost.common.context import Context, Role
from roost.common.http.tokens import Tokens
from roost.testing.cloud import Cloud, wait_until
from tests.rig.browser import start_browser
from tests.rig.cache_check import check_cloud
from tests.sched.nova.mock_nova import MockNova

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;#?%41"
ZONE, POOL, GUEST = (f"{HOSTILE} {what}" for what in ("zone", "pool", "guest"))
FLEET = {
    "nodes": [
        {"name": "cn-{n}", "count": 3, "resources": {"VCPU": 8, "MEMORY_MB": 8192}},
        {
            "name": HOSTILE,
            "resources": {"PCPU": 8, "MEMORY_MB": 16384},
            "numa": {"cells": 2, "threads": 2},
            "devices": [{"name": "gpu", "count": 2, "resources": {"PGPU": 1}}],
            "aggregates": ["rack"],
        },
    ],
    "pools": [{"name": POOL, "resources": {"DISK_GB": 1000}, "aggregates": ["rack"]}],
    "aggregates": [{"name": "rack", "zone": ZONE}],
}
FULL, EMPTY, DISABLED, ABSENT = [255, 236, 190], [31, 58, 86], [139, 123, 184], [34, 42, 54]
PITCH_PX = 30

pytestmark = pytest.mark.servers


class Page:
    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script

    def sign_in(self, url, token):
        self.run("if (location.protocol === 'http:') sessionStorage.clear()")
        self.browser.get(url)
        self.browser.get_log("browser")  # reading it empties it
        self.browser.find_element(By.ID, "token").send_keys(token + "\n")

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def shows(self, selector, words):
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: words in "".join(self.texts(selector)))
        assert words in "".join(self.texts(selector))

    def explain(self, **fields):
        form = self.browser.find_element(By.ID, "explain")
        for name, value in fields.items():
            self.run("arguments[0].elements[arguments[1]].value = arguments[2]", form, name, value)
        form.find_element(By.TAG_NAME, "button").click()

    def colours(self, zone, count):
        """Of the first squares of a zone."""
        script = """const pen = document.querySelectorAll("canvas")[arguments[0]].getContext("2d");
            return arguments[1].map(x => [...pen.getImageData(x, 10, 1, 1).data.slice(0, 3)])"""
        return self.run(script, zone, [10 + PITCH_PX * place for place in range(count)])

    def click_square(self, x, y):
        left, top = self.run(
            "const box = document.querySelector('canvas').getBoundingClientRect(); return [box.x, box.y]"
        )
        actions = webdriver.ActionChains(self.browser, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(int(left + x), int(top + y)).click()
        actions.perform()


@pytest.fixture(scope="module")
def page():
    with start_browser() as browser:
        yield Page(browser)


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with Cloud(tmp_path_factory.mktemp("cloud"), FLEET, transport="local") as cloud:
        cloud.build("filler", {"VCPU": 8}, force=["cn-1"])
        shape = {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 250, "PGPU": 1}
        cloud.build(GUEST, shape, extra_specs={"hw:cpu_policy": "dedicated"})
        cloud.build("giant", {"VCPU": 99}, zone=ZONE)
        cloud.scheduler.disable_node(Context(), "cn-3", HOSTILE)
        yield cloud
        check_cloud(cloud)


def test_an_admin_sees_the_fleet_and_hostile_names_stay_text(page, cloud):
    page.sign_in(cloud.url, cloud.token)
    page.shows("#status", "Updated")
    assert page.texts("#zones h3") == [f"{ZONE}1 node", "Default zone3 nodes"]
    assert page.colours(1, 3) == [FULL, EMPTY, DISABLED]
    page.browser.find_element(By.XPATH, "//button[.='PGPU']").click()
    assert page.colours(1, 2) == [ABSENT, ABSENT]
    assert page.texts("#pools .meter") == [f"{POOL} DISK_GB · 1 node250 of 1,000"]
    assert page.texts("#refusals summary") == ["It can never fit99 VCPU"]

    page.click_square(10, 10)
    page.shows("#node h2", HOSTILE)
    assert page.texts("#tip strong") == [HOSTILE]
    assert sorted(map(int, page.texts("#node .cpu.pinned"))) == cloud.instance(GUEST).pinned_cpus
    assert sorted(text[-6:] for text in page.texts("#node .meter") if "gpu" in text) == ["0 of 1", "1 of 1"]
    assert page.texts("#node td")[0] == GUEST
    page.browser.find_element(By.NAME, "node").send_keys("cn-3\n")
    page.shows("#node", f"is disabled: {HOSTILE}")
    ring, canvas = (page.browser.find_elements(By.CSS_SELECTOR, each)[-1].rect for each in (".ring", "canvas"))
    assert (ring["x"] - canvas["x"], ring["y"] - canvas["y"]) == (2 * PITCH_PX, 0)

    page.explain()
    page.shows("#forecast .verdict", "It would go to cn-2")
    funnel = dict(zip(page.texts("#forecast .rule"), page.texts("#forecast .count"), strict=True))
    assert [funnel[rule] for rule in ("all nodes", "in service", "VCPU", "weighing")] == ["4", "3", "1", "1"]
    page.explain(VCPU=2, DISK_GB=800, properties="hw:cpu_policy=dedicated\nresources:PGPU=1", zone=ZONE)
    page.shows("#forecast .verdict", "No room now")
    assert page.texts("#forecast td")[:2] == [HOSTILE, f"is short of 50 DISK_GB in pool {POOL}"]

    assert len(page.texts("img")) == 1
    assert [entry for entry in page.browser.get_log("browser") if entry["level"] == "SEVERE"] == []
    fetched = page.run("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert all(url.startswith(cloud.url) and cloud.token not in url for url in fetched)
    page.explain(properties="hw:numa_nodes=<b>two")
    page.shows("#forecast .verdict", "'<b>two'")


def test_a_wrong_token_shows_nothing_and_a_member_only_explains(page, cloud):
    page.sign_in(cloud.url, "wrong")
    page.shows("#status", "token")
    assert page.run("return [sessionStorage.length, document.getElementById('main').hidden]") == [0, True]

    page.sign_in(cloud.url, Tokens(cloud.database).create("member", Role.MEMBER))
    page.shows("#status", "Only an admin")
    page.explain()
    page.shows("#forecast .verdict", "It would go to cn-2")
    assert page.texts("canvas") == []


def test_ten_thousand_nodes_take_few_elements_and_each_can_be_picked(page, cloud):
    page.sign_in(cloud.url, Tokens(cloud.database).create("reader", Role.READER))
    page.shows("#status", "Only an admin")
    page.run("""return import("./web/heatmap.js").then(({ HeatMap }) => {
        document.getElementById("main").classList.remove("member");
        const each = (value) => Array.from({ length: 10000 }, (_, node) => value(node));
        new HeatMap((name) => { window.picked = name; }).show({
            names: each((node) => `cn-${9999 - node}`), zones: each(() => null), states: each(() => "up"),
            resources: { VCPU: { capacity: each(() => 64), used: each((node) => node % 65) } },
        });
    })""")
    columns = page.run("return Math.floor(document.getElementById('zones').clientWidth / 6)")
    page.click_square(6 * 100 + 3, 6 * 50 + 3)

    assert page.run("return window.picked") == f"cn-{50 * columns + 100}"
    assert len(page.texts("*")) < 200


def test_a_refresh_shows_a_node_in_its_new_zone(page, local_cloud, cli):
    cloud = local_cloud({"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 1}}]})
    page.sign_in(cloud.url, cloud.token)
    page.shows("#zones", "Default zone2 nodes")
    cli(cloud, "aggregate", "create", "rack", "--zone", "east")
    cli(cloud, "aggregate", "add", "rack", "cn-2")
    page.run("token.value = arguments[0]; token.form.requestSubmit()", cloud.token)
    page.shows("#zones", "east1 nodeDefault zone1 node")


def test_the_page_may_load_nothing_from_elsewhere(cloud):
    with urllib.request.urlopen(cloud.url) as response:
        policy = response.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none';")
    assert {word for word in policy.replace(";", "").split() if "'" in word} == {"'none'", "'self'", "'script'"}


def test_under_nova_the_page_has_its_hosts_flavors_projects_and_servers(page, tmp_path, local_cloud):
    nova = MockNova(tmp_path, {"filter_scheduler": {"enabled_filters": "AggregateMultiTenancyIsolation"}})
    nova.connect(cloud := local_cloud(settings={"nova": {"config_file": nova.conf}}))
    for host in "ab":
        nova.add_host(host)
    nova.add_aggregate("private", ["a", "b"], filter_tenant_id="project")
    nova.add_flavor("m1.small")
    server = nova.add_server(GUEST, "a")
    nova.announce()
    page.sign_in(cloud.url, cloud.token)
    page.shows("#status", "Updated")
    page.browser.find_element(By.NAME, "node").send_keys("a.node\n")
    page.shows("#node td", GUEST)
    page.explain(flavor="m1.small")
    page.shows("#forecast", "is kept for other projects")
    page.explain(project="project")
    page.shows("#forecast .verdict", "It would go to b.node")
    assert page.browser.find_element(By.NAME, "server").is_displayed()
    page.explain(flavor="", server=server)
    page.shows("#forecast", f"{GUEST}, a small, is active on a.")
