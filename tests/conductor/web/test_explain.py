"""The fleet page's explain form, beside `roost explain`."""

import argparse
import json
import shlex

import pytest

from roost.cli.commands.explain import COMMANDS
from roost.cli.parsing.shape_arguments import placing_of
from roost.common.instances import ProjectPlacing
from roost.common.wire import parse
from roost.testing import wait_until
from tests.sched.nova.mock_nova import MockNova

FLEET = {
    "nodes": [
        {"name": "cn-{n}", "count": 2, "resources": {"VCPU": 8, "MEMORY_MB": 8192, "DISK_GB": 2048}, "kinds": ["vm"]},
        {"name": "box", "resources": {"VCPU": 4, "MEMORY_MB": 4096}, "kinds": ["container"]},
        {
            "name": "nfv",
            "resources": {"PCPU": 8, "MEMORY_MB": 16384},
            "devices": [{"name": "gpu", "count": 1, "resources": {"PGPU": 1}}],
            "kinds": ["vm"],
        },
    ]
}
EVERYTHING = {
    "flavor": "small",
    "vcpus": "3",
    "ram": "1.5 GiB",
    "disk": "1t",
    "resource": "pgpu=1\n\n CUSTOM_A = 2 ",
    "property": "hw:cpu_policy=dedicated\nnote=it's a=b",
    "kind": "container",
    "image": "-odd image",
    "image-property": "hw_architecture=x86_64",
    "publish": "8080:80\n53:53/UDP",
    "group": "apart",
    "zone": "az1",
    "hint": "a=1\na=2\nb=3",
    "force-node": "cn-1\ncn-2",
    "avoid-node": "box",
    "project": "team",
    "priority": "-3",
    "time-limit": "1d 12H",
    "preemptible": True,
}
QUESTIONS = [
    {"flavor": "small"},
    {"flavor": "small", "ram": "6G", "node": "cn-2", "top": "1"},
    {"vcpus": "2", "kind": "container"},
    {"vcpus": "2", "ram": "1024", "resource": "PGPU=1", "property": "hw:cpu_policy=dedicated"},
    {"vcpus": "9", "node": "cn-1"},
    {"vcpus": "4", "kind": "container"},
    {"vcpus": "1", "project": "team"},
    {"vcpus": "3", "project": "team"},
    {"vcpus": "1", "property": "hw:numa_mempolicy=strict"},
    {"vcpus": "1", "hint": "query=[]"},
]
MISTAKES = [
    {"vcpus": "-1"},
    {"vcpus": "1.5"},
    {"ram": "lots"},
    {"disk": "100M"},
    {"vcpus": "1", "resource": "VCPU=2"},
    {"property": "dedicated"},
    {"vcpus": "1", "time-limit": "soon"},
    {"vcpus": "1", "publish": "80"},
    {"vcpus": "1", "avoid-node": "typo"},
    {"flavor": "smal"},
    {"vcpus": "1", "ram": "1G", "property": "hw:numa_nodes=<b>two"},
]

pytestmark = [pytest.mark.servers, pytest.mark.long]


def flags_of(fields):
    lines = ((name, line) for name, text in fields.items() if text is not True for line in text.split("\n"))
    return [
        *(f"--{name}={line.strip()}" for name, line in lines if line),
        *(f"--{k}" for k, v in fields.items() if v is True),
    ]


def ask(page, fields):
    page.open("explain")
    page.submit(**fields)
    wait_until(lambda: page.texts("#forecast .verdict, #forecast [role=alert]"))


@pytest.fixture
def cloud(local_cloud, cli, page):
    started = local_cloud(FLEET)
    cli(started, "flavor", "create", "small", "--vcpus", "2", "--ram", "1G")
    assert cli(started, "quota", "set", "team", "VCPU=2").status == 0
    started.build("first", {"VCPU": 1}, force=["cn-2"])
    started.build("borrower", {"VCPU": 1}, force=["box"], preemptible=True)
    page.sign_in(started.url, started.token)
    return started


def test_the_form_has_every_flag_of_the_command_and_makes_the_same_request(page, cloud):
    [command] = (each for each in COMMANDS if each.words == ("explain",))
    page.open("explain")
    names = page.run("return [...document.querySelectorAll('main [name]')].map((each) => each.name)")
    assert {f"--{name}" for name in names} == {each.flags[-1] for each in command.arguments} - {"--format"}
    assert set(names) - EVERYTHING.keys() == {"server", "node", "top", "nova"}

    script = """return import("./web/flags.js").then((flags) =>
        [JSON.stringify(flags.placingOf(arguments[0])), flags.commandOf(arguments[0])])"""
    body, shown_command = page.run(script, EVERYTHING)
    parser = argparse.ArgumentParser()
    for each in command.arguments:
        parser.add_argument(*each.flags, **each.settings)
    for words in (flags_of(EVERYTHING), shlex.split(shown_command)[2:]):
        expected = placing_of(parser.parse_args(words), has_cloud=False)
        assert parse(json.loads(body), ProjectPlacing, "the form") == parse(expected, ProjectPlacing, "the command")


def test_the_form_gives_the_commands_answers(page, cloud, cli):
    seen = ""
    for fields in QUESTIONS:
        ask(page, fields)
        printed = cli(cloud, "explain", *flags_of(fields)).out
        assert page.texts("#forecast > p") == [line for line in printed.splitlines() if line.endswith(".")], fields
        answer = cli(cloud, "explain", *flags_of(fields), "-f", "json").json
        steps = [("all nodes", str(answer["nodes"])), *((step["rule"], str(step["left"])) for step in answer["steps"])]
        shown = list(zip(page.texts("#forecast .rule"), page.texts("#forecast .count"), strict=True))
        assert shown[: len(steps)] == steps * ("RULE" in printed), fields
        rows, best = page.rows("#forecast"), answer["best"] * answer["fits"]
        weights = [(row["Node"], row["Weight"]) for row in rows if "Weight" in row]
        assert weights[: len(best)] == [(each["node_name"], f"{each['weight']:.3f}") for each in best], fields
        pins = [int(cpu) for row in rows for cpu in row.get("Pinned CPUs", "").split()]
        assert pins == [cpu for each in best[:1] for cpu in each["pinned_cpus"]], fields
        seen += "".join(page.texts("#forecast"))
    for words in ("Pinned CPUs", "Would evict", "Over quota", "The quota allows 2 more", "Note: ", "Its rank is"):
        assert words in seen


def test_the_form_refuses_what_the_command_refuses_in_the_same_words(page, cloud, cli):
    for fields in MISTAKES:
        ask(page, fields)
        ran, [shown] = cli(cloud, "explain", *flags_of(fields)), page.texts("#forecast [role=alert]")
        assert ran.status != 0 and shown.lower().rstrip(".") in ran.err.lower(), fields


def test_under_nova_the_page_has_its_hosts_flavors_projects_servers_and_refusals(page, tmp_path, local_cloud):
    nova = MockNova(tmp_path, {"filter_scheduler": {"enabled_filters": "AggregateMultiTenancyIsolation"}})
    nova.connect(cloud := local_cloud(settings={"nova": {"config_file": nova.conf}}))
    for host in "ab":
        nova.add_host(host)
    nova.add_aggregate("private", ["a", "b"], filter_tenant_id="project")
    nova.add_flavor("m1.small")
    server, failed = nova.add_server("<b>web", "a"), nova.add_server("ann-train", None, "error", "cell0")
    nova.announce()
    nova.refusal(instances=[failed], project_id="other")
    page.sign_in(f"{cloud.url}/#fleet?node=a.node", cloud.token)
    page.follow("<b>web")
    page.shows("#forecast", "<b>web, a small of the project project, is active on a.")
    assert wait_until(page.find("[name=server]").is_displayed) and server in page.browser.current_url
    page.submit(server="", flavor="m1.small")
    page.shows("#forecast", "is kept for other projects")
    page.submit(project="project")
    page.shows("#forecast .verdict", "It would go to b.node")
    page.open("capacity", project="project")
    wait_until(
        lambda: (
            [(row["Flavor"], row["More fit"].isdigit() and row["More fit"] != "0") for row in page.rows()]
            == [("m1.small", True)]
        )
    )
    page.open("refusals", search="ann")
    page.shows("summary", "ann-train boot: ")
