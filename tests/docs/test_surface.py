"""The reference pages name all that is public, and say of it what the code says."""

import inspect
import pkgutil
import re

import pytest

from roost.cli.commands import build_parser
from roost.common import clients, errors, reports, requests, wire
from roost.common.files import text, yaml
from roost.common.http import threaded
from roost.conductor.api import parsing
from roost.conductor.api.app import all_routes
from roost.testing import Cloud
from tests.docs import pages

API = "docs/api.md"


def test_every_command_is_listed():
    top = build_parser().children
    listed = set()
    for cell, *_ in pages.rows(pages.prose("docs/commands.md"), "`roost ...`"):
        first, *others = pages.code_in(cell)
        noun = first.split()[:-1]
        listed |= {first, *(" ".join([*noun, verb]) for verb in others)}
    assert listed == {f"{word} {verb}".strip() for word, child in top.items() for verb in child.children or [""]}


def test_every_route_is_listed_with_its_role():
    listed = set()
    for paths, verbs, roles in pages.rows(pages.prose(API), "Under `/v1`"):
        first, *_ = names = pages.code_in(paths)
        verbs, roles = verbs.split(", "), roles.split(", ")
        for name in names:
            path = name if name.startswith("/") else f"{first.rpartition('/')[0]}/{name}"
            listed |= {(verb, f"/v1{path}", role) for verb, role in zip(verbs, roles * len(verbs), strict=False)}
    assert listed == {(route.verb, route.path, route.role) for route in all_routes()}


def spelled(annotation):
    return re.sub(r"[\w.]+\.", "", inspect.formatannotation(annotation))


@pytest.mark.parametrize("client", [clients.SchedulerClient, clients.ConductorClient, clients.AgentClient])
def test_every_rpc_method_is_listed_with_its_signature_or_as_internal(client):
    of_topic = [client, *[clients.NovaClient] * (client.topic == clients.NovaClient.topic)]
    methods = {name: getattr(each, name) for each in of_topic for name in each.methods}
    shown = pages.section(API, f"Topic `{client.topic}`")
    listed = set(pages.code_in(shown.partition("Internal:")[2]))
    for calls, result in pages.rows(shown, "Method") if "| Method |" in shown else ():
        for name, arguments in re.findall(r"`(\w+)\((.*?)\)`", calls):
            signature = inspect.signature(methods[name])
            actual = [(each.name, spelled(each.annotation)) for each in signature.parameters.values()]
            actual = [pair for pair in actual if pair[0] not in ("self", "context")]
            written = re.findall(r"(\w+)(?:: (\w+))?", arguments)
            assert [word for word, _ in written] == [word for word, _ in actual], name
            assert {pair for pair in written if pair[1]} <= set(actual), name
            assert result == f"`{spelled(signature.return_annotation)}`", name
            listed.add(name)
    assert listed == set(methods)


def test_every_error_is_listed_with_its_code_and_status():
    classes = [each for each in vars(errors).values() if inspect.isclass(each) and issubclass(each, errors.RoostError)]
    listed = {tuple(row[:3]) for row in pages.rows(pages.prose(API), "Class")}
    assert listed == {(f"`{each.__name__}`", f"`{each.code}`", str(each.status)) for each in classes}


def test_the_public_python_names_exist():
    for module, names in pages.rows(pages.prose(API), "Module"):
        for name in pages.code_in(names):
            pkgutil.resolve_name(f"{module.strip('`')}:{name}")
    fields = [name for cell, _ in pages.rows(pages.prose(API), "`Request` has") for name in pages.code_in(cell)]
    assert set(fields) <= set(requests.Request.__struct_fields__)


def test_the_testing_page_gives_each_method_of_a_cloud_as_it_is():
    shown = dict(re.findall(r"`(\w+)\((.*?)\)`", pages.prose("docs/testing.md")))
    methods = {name: each for name, each in inspect.getmembers(Cloud, inspect.isfunction) if name[0] != "_"}
    assert {name: re.findall(r"\w+", arguments) for name, arguments in shown.items()} == {
        name: list(inspect.signature(each).parameters)[1:] for name, each in methods.items()
    }


@pytest.mark.parametrize(
    ("what", "limit"),
    [
        ("A name", f"{wire.Name.__metadata__[0].max_length} characters"),
        ("An amount", f"{wire.MAX_AMOUNT:,}"),
        ("Items in a page", f"{clients.PAGE:,}"),
        ("Instances", f"{requests.MAX_INSTANCES:,}"),
        ("Resource classes", f"{requests.MAX_KEYS}"),
        ("Nodes to force", f"{requests.NodeNames.__metadata__[0].max_length:,}"),
        ("Nodes in one", f"{reports.MAX_NODES_PER_MESSAGE:,}"),
        ("The headers", f"{threaded.MAX_HEADER_BYTES >> 10} KiB"),
        ("A body", f"{parsing.MAX_BODY_BYTES >> 20} MiB"),
        ("Any YAML", f"{text.MAX_BYTES >> 20} MiB"),
        ("Its values", f"{yaml.MAX_YAML_VALUES:,}"),
        ("Its levels", f"{yaml.MAX_YAML_DEPTH}"),
    ],
)
def test_a_stated_limit_is_the_one_in_force(what, limit):
    assert [row[2] for row in pages.rows(pages.prose("docs/limits.md"), "In") if row[1].startswith(what)] == [limit]
