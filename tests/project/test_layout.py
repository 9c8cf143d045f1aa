"""Rules about the repository itself."""

import ast
import functools
import subprocess
from collections import Counter

import pytest

from tests.docs import pages
from tests.rig.deployment import BIN
from tests.rig.needs import ROOT

MAY_IMPORT = {
    "common": {"common"},
    "sched": {"common", "sched"},
    "agent": {"common", "agent"},
    "conductor": {"common", "conductor"},
    "cli": {"common", "sched", "agent", "conductor", "cli"},
}


SOURCE = [path for folder in [*MAY_IMPORT, "testing"] for path in sorted((ROOT / folder).rglob("*.py"))]
PUBLIC_THOUGH_UNDERSCORED = {"_asdict", "_fields", "_replace", "_exit"}
"""Those of named tuples, and `os._exit`."""


@functools.cache
def nodes_in(path):
    return list(ast.walk(ast.parse(path.read_text())))


def imports_in(path):
    for node in nodes_in(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_of(folder):
    return [name for path in (ROOT / folder).rglob("*.py") for name in imports_in(path)]


def files_with(test):
    return {str(path.relative_to(ROOT)) for path in SOURCE if any(map(test, nodes_in(path)))}


def stated_layers(folder):
    """The place of each part of a folder in the order that docs/architecture.md gives."""
    [order] = [row[1] for row in pages.rows(pages.prose("docs/architecture.md"), "Folder") if row[0] == f"`{folder}/`"]
    return {name.strip("/"): place for place, layer in enumerate(order.split(" < ")) for name in pages.code_in(layer)}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_each_part_imports_only_those_before_it(folder):
    layers, parts, upward = stated_layers(folder), set(), set()
    for path in (ROOT / folder).rglob("*.py"):
        parts.add(part := path.relative_to(ROOT / folder).parts[0].removesuffix(".py"))
        for other in {name.split(".")[2] for name in imports_in(path) if name.startswith(f"roost.{folder}.")} - {part}:
            if layers.get(other, 0) >= layers.get(part, 0):
                upward.add(f"{path.relative_to(ROOT)} imports {other}")
    assert parts - {"__init__"} == layers.keys()
    assert upward == set()


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_has_few_loose_modules(folder):
    assert len(list((ROOT / folder).glob("*.py"))) <= (25 if folder == "common" else 10)


def test_tests_mirror_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    unmirrored = {str(folder) for folder in folders if not (ROOT / folder / "__init__.py").exists()}
    assert unmirrored == {"docs", "fuzz", "host", "project", "released", "simulation", "stored", "system"}


def test_no_two_classes_share_a_name():
    names = Counter(node.name for path in SOURCE for node in nodes_in(path) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_only_the_life_cycle_stores_claims():
    """mypy keeps claims out of `Cache.put` and `Cache.remove`."""
    assert files_with(lambda node: getattr(node, "attr", "") == "set_claim") == {"sched/claims/lifecycle.py"}


def test_private_parts_are_used_only_in_the_modules_named_for_it():
    def is_private(name):
        return name.startswith("_") and not name.endswith("__") and name not in PUBLIC_THOUGH_UNDERSCORED

    nodes = [node for path in SOURCE for node in nodes_in(path)]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    variables = [node for node in nodes if isinstance(node, ast.Name)]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    defined |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    defined |= {node.id for node in variables if isinstance(node.ctx, ast.Store)}
    used = {node.attr for node in attributes} | {node.id for node in variables}

    def reaches_in(node):
        if isinstance(node, ast.FunctionDef):  # one that nothing here calls overrides a library's
            return is_private(node.name) and node.name not in used
        if not (isinstance(node, ast.Attribute) and is_private(node.attr)):
            return False
        return getattr(node.value, "id", "") not in ("self", "cls") or node.attr not in defined

    importing = (path for path in SOURCE if any(map(is_private, ".".join(imports_in(path)).split("."))))
    found = files_with(reaches_in) | {str(path.relative_to(ROOT)) for path in importing}
    assert found == {
        "common/config/oslo_private.py",
        "common/messaging/oslo_private.py",
        "common/messaging/kombu_private.py",
    }


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_the_daemons_import_neither_each_other_nor_nova(folder):
    imported = [name.split(".") for name in imports_of(folder)]
    assert {parts[1] for parts in imported if parts[0] == "roost"} == MAY_IMPORT[folder]
    assert not {parts[0] for parts in imported} & {"nova", "placement"}


def test_the_sample_configuration_is_current(tmp_path):
    fresh = tmp_path / "sample"
    command = [BIN / "oslo-config-generator", "--config-file", "etc/sample-config.ini", "--output-file", fresh]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    assert (ROOT / "etc/roost.conf.sample").read_text().endswith(fresh.read_text()), "run `make sample-config`"
