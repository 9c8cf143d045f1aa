"""Each view of the fleet page, in Chromium: by HTTPS under a path prefix, with two schedulers and hostile names."""

import re
from types import SimpleNamespace

import pytest
from selenium.webdriver import Keys

from roost.cli.client.conductor import Api
from roost.common.context import Context, Role
from roost.common.errors import OverQuota
from roost.common.http.tokens import Tokens
from roost.testing.cloud import Cloud, wait_until
from tests.conductor.web.colours import ABSENT, DISABLED, DOWN, EMPTY, FULL, MARKED
from tests.conductor.web.proxy import PREFIX, Proxy
from tests.rig.cache_check import check_cloud

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;#?%41"
ZONE, POOL, GUEST, TEAM, RACK, FLAVOR = (f"{HOSTILE} {what}" for what in "zone pool guest team rack flavor".split())
NFV = f"../{HOSTILE}/nfv"
FLEET = {
    "nodes": [
        {"name": "az1-CN-{n}", "count": 4, "resources": {"VCPU": 8, "MEMORY_MB": 8192}, "aggregates": ["plain"]},
        {"name": "spare", "resources": {"VCPU": 16, "MEMORY_MB": 8192}, "aggregates": ["spare"]},
        {
            "name": NFV,
            "resources": {"PCPU": 8, "MEMORY_MB": 16384},
            "numa": {"cells": 2, "threads": 2, "huge_pages": {"1GB": 12}},
            "devices": [{"name": "gpu", "count": 2, "resources": {"PGPU": 1}}],
            "aggregates": ["edge"],
        },
    ],
    "pools": [{"name": POOL, "resources": {"DISK_GB": 1000}, "aggregates": ["edge"]}],
    "aggregates": [
        {"name": "edge", "zone": ZONE, "metadata": {"rack": RACK}},
        {"name": "plain", "metadata": {"rack": "r1"}},
        {"name": "spare", "metadata": {"rack": "r2"}},
    ],
}
SETTINGS = {"simulated": {"subnet": "192.0.2.0/24"}}
PINNED = {"hw:cpu_policy": "dedicated", "hw:cpu_thread_policy": "isolate", "hw:mem_page_size": "1GB"}
PITCH_PX = 30

pytestmark = [pytest.mark.servers, pytest.mark.long]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """The scheduler that refused has been stopped, and two others serve."""
    folder = tmp_path_factory.mktemp("cloud")
    with Cloud(folder, FLEET, SETTINGS, transport="local") as cloud, Proxy(cloud.url, folder) as proxy:
        admin = Api(cloud.url, cloud.token)
        ann = Api(cloud.url, token := Tokens(cloud.database).create("ann", Role.MEMBER, TEAM))
        admin.post("flavors", body={"name": FLAVOR, "resources": {"VCPU": 4, "MEMORY_MB": 1024}})
        admin.post("flavors", body={"name": "giant", "resources": {"VCPU": 99}})
        admin.request("PATCH", ["quotas", TEAM], {"limits": {"MEMORY_MB": 8192}})
        cloud.build("filler", {"VCPU": 8}, force=["az1-CN-1"])
        shape = {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 250, "PGPU": 1}
        cloud.build(GUEST, shape, extra_specs=PINNED, project=TEAM)
        for name in ("ann-train", "ann-gone"):
            ann.post(
                "instances", body={"name": name, "resources": {"VCPU": 99}, "extra_specs": {"my:note": f"a{HOSTILE}"}}
            )
            cloud.settled(name)
        cloud.delete("ann-gone")
        ann.post(
            "instances",
            body={"name": "ann-next", "resources": shape | {"DISK_GB": 900}, "extra_specs": PINNED, "queue": True},
        )
        wait_until(lambda: admin.get("holds"))
        wait_until(lambda: refused_at_once(ann, "ann-greedy"))
        cloud.scheduler.disable_node(Context(), "az1-CN-3", "new firmware")
        cloud.scheduler.disable_node(Context(), "az1-CN-4", HOSTILE)
        cloud.conductor.fence_node(Context(), "az1-CN-4")
        cloud.start_scheduler("second")
        cloud.start_scheduler("third")
        cloud.stop("scheduler")
        yield SimpleNamespace(cloud=cloud, proxy=proxy, url=proxy.url, admin=cloud.token, member=token)
        check_cloud(cloud)


def refused_at_once(api, name):
    """A conductor checks quotas before it stores a build, once it has heard that the project has one."""
    try:
        [made] = api.post("instances", body={"name": name, "resources": {"MEMORY_MB": 8000}})
    except OverQuota:
        return True
    api.request("DELETE", ["instances", made["id"]])
    return not wait_until(lambda: not api.post("instance-lookups", body={"instances": [name]}))


@pytest.fixture
def admin(page, scene):
    page.sign_in(scene.url, scene.admin)
    page.settle()
    yield page
    assert len(page.texts("img")) == 1


def every_view():
    return [
        ("fleet", {"node": NFV}),
        ("instances", {}),
        ("instance", {"id": GUEST}),
        ("instance", {"id": "ann-train"}),
        ("refusals", {}),
        ("explain", {"flavor": FLAVOR, "node": NFV}),
        ("queue", {}),
        ("projects", {}),
        ("capacity", {}),
        ("losses", {"each": "rack", "case": RACK}),
        ("plans", {}),
    ]


def test_the_map_shows_use_and_a_click_opens_a_node_with_its_pins_pages_and_devices(admin, scene):
    assert admin.texts(".map h3") == [f"{ZONE} 1 node", "Default zone 5 nodes"]
    assert admin.colours(1, 4) == [FULL, EMPTY, DISABLED, DOWN]
    admin.follow("PGPU")
    admin.shows(".tabs [aria-current=true]", "PGPU")
    assert admin.colours(1, 2) == [ABSENT, ABSENT]
    assert admin.texts(".pools .meter") == [f"{POOL} DISK_GB · 1 node250 of 1,000"]

    admin.click_map(10, 10)
    admin.shows("#node h2", NFV)
    assert sorted(map(int, admin.texts("#node .cpu.pinned"))) == scene.cloud.instance(GUEST).pinned_cpus
    assert (len(admin.texts("#node .cpu.idle")), admin.texts("#node .legend span:has(.idle)")) == (
        2,
        ["idle sibling of a pinned CPU"],
    )
    meters = admin.texts("#node .meter")
    assert sorted(text for text in meters if "Pages" in text) == ["Pages of 1 GiB0 of 6", "Pages of 1 GiB4 of 6"]
    assert sorted(text[-6:] for text in meters if "gpu" in text) == ["0 of 1", "1 of 1"]

    admin.browser.refresh()
    admin.shows("#node h2", NFV)
    assert admin.texts(".tabs [aria-current=true]") == ["PGPU"]
    admin.follow(GUEST)
    admin.shows("main h2", GUEST)


def test_a_node_is_found_by_part_of_its_name_in_any_case_and_a_fenced_one_says_why_it_was_disabled(admin):
    admin.find("[name=search]").send_keys("cn-")
    wait_until(lambda: len(admin.rows("#nodes")) == 4)
    admin.press("4\n")
    admin.shows("#node .heading", "az1-CN-4fenced")
    assert admin.facts("#node")["Disabled"] == HOSTILE
    ring, canvas = admin.find(".ring").rect, admin.find("canvas:last-of-type").rect
    assert (round(ring["x"] - canvas["x"]), round(ring["y"] - canvas["y"])) == (3 * PITCH_PX, 0)
    admin.open("fleet", state="disabled")
    assert [row["Node"] for row in admin.rows("#nodes")] == ["az1-CN-3"]


def test_the_keyboard_alone_reaches_the_map_a_node_and_its_instance(admin):
    def tab_to(selector):
        for _ in range(30):
            admin.press(Keys.TAB)
            if admin.run("return document.activeElement.matches(arguments[0])", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to(".map")
    assert admin.texts(".tip strong") == [NFV]
    admin.press(Keys.END, Keys.HOME, Keys.DOWN, Keys.RIGHT, Keys.RIGHT, Keys.LEFT)
    assert admin.texts(".tip strong") == ["az1-CN-2"]
    admin.refresh()
    admin.settle()
    admin.press(Keys.LEFT, Keys.ENTER)
    admin.shows("#node h2", "az1-CN-1")
    tab_to("#node td a")
    admin.refresh()
    admin.settle()
    admin.press(Keys.ENTER)
    admin.shows("main h2", "filler")


def test_a_failed_instance_is_found_by_name_with_its_funnel_also_once_it_is_deleted(admin):
    admin.open("instances")
    admin.find("[name=search]").send_keys("ANN-T")
    wait_until(
        lambda: [(row["Name"], row["Project"], row["State"]) for row in admin.rows()] == [("ann-train", TEAM, "error")]
    )
    admin.follow("ann-train")
    admin.shows("#refusal .verdict", "No node can ever fit it")
    assert dict(zip(admin.texts("#refusal .rule"), admin.texts("#refusal .count"), strict=True))["VCPU"] == "0"
    assert (
        admin.facts().items()
        >= {"User": "ann", "Operation": "create, which failed", "Properties": f"my:note=a{HOSTILE}"}.items()
    )
    admin.follow("Explain this shape now")
    admin.shows("#forecast .verdict", "No node can ever fit it")

    admin.open("instances", search="ann-gone")
    assert admin.rows() == []
    admin.follow("its whole name")
    admin.shows("main .heading", "ann-gonedeleted")
    assert "VCPU" in admin.texts("#refusal .rule")
    assert [row["What"] for row in admin.rows(".whole") if "What" in row] == [
        "deleted",
        "deleting",
        "error",
        "requested",
    ]


def test_refusals_outlive_their_scheduler_and_name_the_instance_user_and_operation(admin):
    admin.open("refusals")
    lines = {text.partition(" ")[0]: text for text in reversed(admin.texts("summary"))}
    assert lines.keys() == {"ann-train", "ann-gone", "ann-greedy"}
    assert lines["ann-greedy"].startswith("ann-greedy create: over quota")
    admin.open("refusals", search="Train")
    [line] = admin.texts("summary")
    assert line.startswith("ann-train create: it can never fit")
    assert admin.facts().items() >= {"User": "ann", "Project": TEAM, "Properties": f"my:note=a{HOSTILE}"}.items()
    admin.find("summary").click()
    admin.refresh()
    admin.settle()
    assert admin.find(".funnel").is_displayed()


def test_an_instance_shows_its_node_and_addresses_and_filters_narrow_the_list(admin, scene):
    admin.open("instance", id=GUEST)
    shown = scene.cloud.instance(GUEST)
    assert shown.addresses
    assert admin.facts().items() >= {"Node": NFV, "Addresses": " ".join(shown.addresses), "Pool": POOL}.items()
    for filters, names in (
        ({"node": NFV}, [GUEST]),
        ({"project": "default"}, ["filler"]),
        ({"state": "waiting"}, ["ann-next"]),
    ):
        admin.open("instances", **filters)
        assert [row["Name"] for row in admin.rows()] == names


def test_a_member_sees_its_own_instances_its_quota_and_its_place_in_the_queue(page, scene):
    page.sign_in(scene.url, scene.member)
    page.settle()
    assert page.texts("nav > *") == ["Instances", "Explain", "Queue", f"ann, member of {TEAM}"]
    rows = {row["Name"]: row for row in page.rows()}
    assert rows.keys() == {GUEST, "ann-next", "ann-train"}
    assert rows["ann-next"]["Why"].startswith("number 1 in the queue; waits for room")
    assert "MEMORY_MB4,096 of 8,192" in page.texts("#quota .meter")
    page.open("queue")
    assert ([row["Name"] for row in page.rows()], page.texts("#holds")) == (["ann-next"], [])
    page.open("instance", id=scene.cloud.instance("filler").id)
    page.shows("main", "There is no instance")
    page.open("fleet")
    assert page.texts("main") == ["Fleet is for admins and auditors."]


def test_projects_the_queue_and_the_room_that_is_held(admin):
    admin.open("projects")
    assert admin.texts(".project h3") == [TEAM, "default"]
    assert "MEMORY_MB4,096 of 8,192" in admin.texts(".project:first-child .meter")
    admin.open("queue")
    waiting, held = admin.rows()
    assert (waiting["Place"], waiting["Name"], waiting["Project"]) == ("1", "ann-next", TEAM)
    assert (
        held["For"] == "ann-next"
        and held["Where"].startswith(f"{NFV}: ")
        and held["Where"].endswith(f"{POOL}: 900 DISK_GB")
    )
    assert admin.colours(0, 1) == [MARKED] and MARKED not in admin.colours(1, 5)


def test_capacity_has_the_commands_counts_and_a_refresh_does_not_count_again(admin, scene, cli):
    admin.open("capacity")
    wait_until(lambda: admin.rows() and "counting" not in "".join(admin.texts("main")))
    counted = {
        name: str(cli(scene.cloud, "capacity", "--flavor", name, "-f", "json").json["fits"])
        for name in (FLAVOR, "giant")
    }
    assert {row["Flavor"]: row["More fit"] for row in admin.rows()} == counted == {FLAVOR: "6", "giant": "0"}
    scene.proxy.requests.clear()
    admin.refresh()
    admin.settle()
    assert {verb for verb, _ in scene.proxy.requests} == {"GET"}
    admin.submit(zone=ZONE)
    wait_until(lambda: [row["More fit"] for row in admin.rows()] == ["0", "0"])


def test_the_racks_that_cannot_be_lost_are_on_the_map(admin, scene):
    scene.proxy.requests.clear()
    admin.open("losses")
    assert "POST" not in dict(scene.proxy.requests)
    admin.submit()
    admin.shows(".verdict", "1 of 3 cannot be lost")
    assert [(row["Lost"], row["Stranded"]) for row in admin.rows()] == [(RACK, "1"), ("r1", "0"), ("r2", "0")]
    assert admin.colours(0, 1) == [MARKED] and MARKED not in admin.colours(1, 5)
    admin.follow(RACK)
    admin.follow(GUEST)
    admin.shows("main h2", GUEST)
    admin.browser.back()
    admin.shows("main td", GUEST)
    assert sum("/losses" in path for _, path in scene.proxy.requests) == 1
    admin.submit(each="rak")
    admin.shows("main .bad", "did you mean")


def test_in_a_narrow_window_nothing_is_cut_off_and_no_ordinary_word_is_broken(admin, scene):
    script = """const faults = [], width = document.documentElement.clientWidth;
        for (const details of document.querySelectorAll("details")) details.open = true;
        const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
        while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/[\\w,.]+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            const boxes = [...range.getClientRects()];
            const isCutOff = boxes.some((box) => box.left < 0 || box.right > width);
            if (isCutOff || boxes.some((box) => box.top !== boxes[0].top)) faults.push(word[0]);
        }
        return [faults, document.documentElement.scrollWidth > width]"""
    with admin.window(375, 700):
        for view, params in every_view():
            admin.open(view, **params)
            assert admin.run(script) == [[], False], view


def test_every_view_has_an_address_that_opens_after_signing_in_and_it_only_reads(page, scene):
    def content():
        page.settle()
        wait_until(lambda: not re.search("counting…|Waiting for", "".join(page.texts("main"))))
        return re.sub(r"\d+:\d\d:\d\d", "", "".join(page.texts("main")))

    page.sign_in(scene.url, scene.admin)
    scene.proxy.requests.clear()
    seen = {}
    for view, params in every_view():
        page.open(view, **params)
        seen[page.browser.current_url] = content()
        assert (len(page.texts("img")), page.texts("[role=alert], #status:not(:empty)")) == (1, []), view
    assert len(set(seen.values())) == len(seen)
    for address, expected in seen.items():
        page.sign_in(address, scene.admin)
        assert content() == expected
    assert all(path.startswith(f"{PREFIX}/") and scene.admin not in path for _, path in scene.proxy.requests)
    posts = {path.removeprefix(PREFIX) for verb, path in scene.proxy.requests if verb != "GET"}
    assert {path.partition("?")[0] for path in posts} == {
        f"/v1/{name}" for name in ("explain", "capacity", "losses", "instance-lookups")
    }


def test_a_spoilt_address_gets_a_plain_message(admin):
    for view, params, words in (
        ("nonsense", {}, "no such view"),
        ("constructor", {}, "no such view"),
        ("instance", {}, "names no instance"),
        ("instance", {"id": ".."}, "There is no instance"),
        ("plan", {"id": "../fleet"}, "names no plan"),
        ("plan", {"id": "f00"}, "There is no plan"),
        ("fleet", {"node": "\0"}, "printable text"),
        ("fleet", {"node": "nowhere", "resource": "__proto__", "offset": "-5"}, "There is no node"),
        ("instances", {"state": "odd", "offset": "1e99"}, "'odd'"),
    ):
        admin.open(view, **params)
        admin.shows("main p.bad", words)
        assert admin.texts("#status") == [""]
