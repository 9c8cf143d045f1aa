"""Whatever the manual names exists: files, commands, options and Python names."""

import pkgutil
import re
from importlib.metadata import entry_points

import pytest
from oslo_config import cfg

from roost.cli.commands import build_parser
from roost.cli.sample_config import list_options
from tests.docs import pages
from tests.rig.needs import ROOT

each_page = pytest.mark.parametrize("page", pages.PAGES)

LIBRARIES = ("oslo.log", "oslo.messaging", "keystonemiddleware.auth_token")
FOREIGN = {
    "docs/filter-plugins.md": {"site"},
    "docs/resource-plugins.md": {"licence"},
    "docs/nova.md": {"notifications", "upgrade_levels", "workarounds"},
}
"""Sections that belong to a page's own example, or to nova.conf."""


@pytest.fixture(scope="module")
def parser():
    return build_parser()


@pytest.fixture(scope="module")
def options():
    listings = [list_options(), *(entry_points(group="oslo.config.opts")[name].load()() for name in LIBRARIES)]
    return {
        (group.name if isinstance(group, cfg.OptGroup) else group or "DEFAULT", name)
        for listing in listings
        for group, members in listing
        for option in members
        for name in (option.dest, *(old.name for old in option.deprecated_opts))
    }


@each_page
def test_files_of_the_project_exist(page):
    folders = "agent|bench|cli|common|conductor|docs|etc|sched|testing|tests"
    named = [code for code in pages.code_in(pages.prose(page)) if re.fullmatch(rf"({folders})/[\w./*-]*", code)]
    named += [f"bench/{name}.py" for name in re.findall(r"-m bench\.(\w+)", pages.text(page))]
    assert [name for name in named if not any(ROOT.glob(name))] == []


@each_page
def test_command_lines_parse(page, parser):
    for line in "".join(pages.shell_blocks(page)).splitlines():
        for words in pages.commands_in(line):
            assert parser.parse(words).handler, line


@each_page
def test_commands_in_prose_exist_and_have_their_flags(page, parser):
    for code in pages.code_in(pages.prose(page)):
        program, *words = code.split()
        if program != "roost" or words[:1] in (["..."], ["COMMAND"]):
            continue
        command = parser
        while command.children and words and re.fullmatch(r"[a-z]+", words[0]):
            assert words[0] in command.children, code
            command = command.children[words.pop(0)]
        known = re.findall(r"--[a-z-]+", command.format_help())
        assert set(re.findall(r"--[a-z-]+", code)) <= set(known), code


@each_page
def test_options_exist(page, options):
    named = set(re.findall(r"`\[(\w+)\]\s+(\w+)", pages.prose(page)))
    for block in pages.blocks(page, "ini"):
        for section, body in re.findall(r"^\[(\w+)\]\n([^\[]*)", block, re.MULTILINE):
            named |= {(section, option) for option in re.findall(r"^(\w+) *=", body, re.MULTILINE)}
    assert {name for name in named - options if name[0] not in FOREIGN.get(page, ())} == set()


@each_page
def test_python_names_exist(page):
    for name in re.findall(r"`(roost\.(?:common|sched|agent|conductor|cli|testing)\b[\w.]*)", pages.prose(page)):
        pkgutil.resolve_name(name)
    for block in pages.blocks(page, "python"):
        for module, names in re.findall(r"^from (roost\S*) import (.*)", block, re.MULTILINE):
            for name in names.split(", "):
                pkgutil.resolve_name(f"{module}:{name}")
