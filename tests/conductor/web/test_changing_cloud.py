"""The fleet page on a cloud that changes or is large, in Chromium."""

import pytest

from roost.testing import wait_until
from tests.conductor.web.colours import EMPTY, FULL, HALF

pytestmark = [pytest.mark.servers, pytest.mark.long]


def test_a_plan_shows_its_nodes_before_and_after_and_its_progress(page, local_cloud, cli):
    cloud = local_cloud({"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 8}}]})
    for node in ("cn-1", "cn-2"):
        cloud.build(f"on-{node}", {"VCPU": 4}, force=[node])
    plan = cli(cloud, "plan", "room", "--vcpus", "8", "-f", "json").json
    page.sign_in(f"{cloud.url}/#plans", cloud.token)
    page.follow(plan["id"][:8])
    page.shows("main", "0 of 1 move ended")
    assert (page.texts(".verdict"), page.facts()["Room for"]) == (["0 fit", "1 fit"], "8 VCPU")
    after = [FULL if name == plan["moves"][0]["to"] else EMPTY for name in ("cn-1", "cn-2")]
    assert (page.colours(0, 2), page.colours(1, 2)) == ([HALF, HALF], after)

    assert cli(cloud, "plan", "apply", plan["id"], "--wait").status == 0
    page.refresh()
    page.shows("main", "1 of 1 move ended")
    assert [row["State"] for row in page.rows()] == ["done"]
    page.open("queue")
    [held] = page.rows("#holds")
    assert (held["For"], held["Where"]) == (f"the plan {plan['id']}", f"{plan['moves'][0]['from']}: 8 VCPU")


def test_namesakes_are_told_apart_and_an_old_refusal_is_not_a_deleted_instances_last_word(page, local_cloud, cli):
    cloud = local_cloud({"nodes": [{"name": "A", "resources": {"VCPU": 8}}]})
    mine, _ = (cloud.build("train", {"VCPU": 1}, project=project) for project in ("mine", "other"))
    page.sign_in(f"{cloud.url}/#instance?id=train", cloud.token)
    page.settle()
    assert sorted(row["Project"] for row in page.rows()) == ["mine", "other"]
    assert cli(cloud, "instance", "resize", mine.id, "--vcpus", "99", "--wait").status == 1
    page.open("instance", id=mine.id)
    page.refresh()
    page.shows("#refusal h2", "Why its resize was refused")
    assert cli(cloud, "instance", "stop", mine.id, "--wait").status == 0
    cloud.delete(mine.id)
    page.open("instances", search="train", project="mine")
    page.follow("its whole name")
    page.shows("main .heading", "traindeleted")
    assert (page.texts("#refusal"), page.texts("main summary")) == ([], ["The funnel"])


def test_a_flavor_that_is_made_again_is_counted_again(page, local_cloud, cli):
    cloud = local_cloud({"nodes": [{"name": "A", "resources": {"VCPU": 8}}]})
    page.sign_in(f"{cloud.url}/#capacity", cloud.token)
    for cpus, fits in ((2, "4"), (4, "2")):
        cli(cloud, "flavor", "delete", "small")
        cli(cloud, "flavor", "create", "small", "--vcpus", str(cpus))
        page.refresh()
        page.shows("[data-label='More fit']", fits)


def test_a_large_fleet_and_a_long_list_take_few_elements_and_each_node_can_be_picked(page, local_cloud, cli):
    cloud = local_cloud({"nodes": [{"name": "cn-{n}", "count": 10_000, "resources": {"VCPU": 64}}]})
    assert cli(cloud, "instance", "create", "vm", "--vcpus", "1", "--count", "120", "--wait").status == 0
    page.sign_in(cloud.url, cloud.token)
    columns = wait_until(lambda: page.texts("canvas") and page.find("canvas").rect["width"] // 6)
    assert len(page.texts("*")) < 300
    page.click_map(6 * 100 + 3, 6 * 50 + 3)
    page.shows("#node h2", f"cn-{50 * int(columns) + 101}")

    page.open("instances")
    names = [row["Name"] for row in page.rows()]
    for first in (51, 101):
        page.follow("Next")
        page.shows(".pager", str(first))
        names += [row["Name"] for row in page.rows()]
    assert sorted(names) == sorted(f"vm-{n}" for n in range(1, 121))


def test_a_refresh_shows_a_node_in_its_new_zone(page, local_cloud, cli):
    cloud = local_cloud({"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 1}}]})
    page.sign_in(cloud.url, cloud.token)
    page.shows(".map", "Default zone 2 nodes")
    cli(cloud, "aggregate", "create", "rack", "--zone", "east")
    cli(cloud, "aggregate", "add", "rack", "cn-2")
    page.shows(".map", "east 1 nodeDefault zone 1 node")  # by the page's own timer
