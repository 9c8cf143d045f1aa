"""The manual's examples, run as they are written against a cloud on the sample fleet."""

import json
import re
import shlex
import urllib.request
from string import Template

import pytest

from roost.common.context import Context
from tests.docs import pages
from tests.rig.needs import ROOT

FLEET = ROOT / "etc/fleet.yaml"

SETUP = {
    "README.md": [],
    "docs/commands.md": [],
    "docs/explain.md": [],
    "docs/instances.md": ["instance create web --kind vm --vcpus 2 --ram 2G --wait"],
    "docs/plans.md": [
        "instance create pinned --vcpus 2 --ram 2G --property hw:cpu_policy=dedicated --wait",
        "instance create web --kind vm --vcpus 2 --ram 2G --count 2 --wait",
    ],
}
"""The pages whose transcripts are run, and what each takes for granted."""


def as_pattern(shown):
    """A line of three dots stands for any lines. Nodes that are alike are drawn at random, so any will do."""
    parts = re.split(r"(?m)^\.\.\.$\n?", shown + "\n")
    return re.sub(r"cn\\-\d", r"cn-\\d", "(?:.*\n)*".join(map(re.escape, parts)))


def defined_by(block):
    names = {}
    exec(block, names)
    return names


@pytest.mark.parametrize("page", SETUP)
def test_a_transcript_shows_what_happens(page, local_cloud, cli):
    cloud = local_cloud(FLEET)
    for line in SETUP[page]:
        assert cli(cloud, *line.split()).status == 0
    assert pages.transcript(page)
    for words, shown in pages.transcript(page):
        ran = cli(cloud, *words)
        assert (ran.status, ran.err) == (1 if shown.startswith(("No node", "LOST")) else 0, ""), words
        assert not shown or re.fullmatch(as_pattern(shown), ran.out), ran.out


def test_the_tour_of_aggregates_pools_and_groups_runs(local_cloud, cli):
    node = {"name": "cn-{n}", "count": 4, "resources": {"VCPU": 8, "MEMORY_MB": 8192}}
    cloud = local_cloud({"nodes": [node], "pools": [{"name": "ceph-a", "resources": {"DISK_GB": 10}}]})
    cli(cloud, "flavor", "create", "small", "--vcpus", 1)
    # Each block is about one noun, and takes the others for granted.
    between = {
        ("aggregate", "delete"): ["aggregate remove rack-7 cn-1 ceph-a"],
        ("pool", "create"): ["pool delete ceph-a", "aggregate create rack-7"],
    }
    for line in "".join(pages.shell_blocks("docs/aggregates.md")).splitlines():
        for words in pages.commands_in(line):
            for each in [*map(str.split, between.get(tuple(words[:2]), ())), words]:
                ran = cli(cloud, *each)
                assert (ran.status, ran.err) == (0, ""), each
    assert cloud.settled("web-4").state == "active"


def test_the_http_example_builds_an_instance(local_cloud):
    cloud = local_cloud(FLEET)
    [line] = pages.blocks("docs/api.md", "sh")
    _curl, _h, header, url, _d, body = shlex.split(Template(line).substitute(cloud.env))
    with urllib.request.urlopen(urllib.request.Request(url, body.encode(), dict([header.split(": ")]))) as answer:
        assert answer.status == 202
        [instance] = json.load(answer)
    assert cloud.settled(instance["id"]).state == "active"


def test_the_rpc_examples_reserve_and_build(roost_cloud):
    cloud = roost_cloud(FLEET, {"DEFAULT": {"control_exchange": "roost", "transport_url": "fake:/"}})
    bare, typed = map(defined_by, pages.blocks("docs/api.md", "python"))

    assert cloud.used(bare["reserve"]("fake:/")) == {"VCPU": 2, "MEMORY_MB": 4096}
    typed["build"](cloud.bus)
    built = cloud.conductor.get_instances(Context())
    assert [cloud.settled(each.id).state for each in built] == ["active"] * 3


def test_the_example_of_a_test_passes(roost_cloud):
    [block] = pages.blocks("docs/testing.md", "python")
    defined_by(block)["test_a_full_cloud_says_why"](roost_cloud)
