"""Every relative link of the manual leads to a page and an anchor, and the README reaches every page."""

import re

import pytest

from tests.docs import pages
from tests.rig.needs import ROOT


@pytest.mark.parametrize("page", pages.PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", pages.prose(page)):
        path, _, anchor = target.partition("#")
        file = (ROOT / page).parent / path if path else ROOT / page
        if not file.exists() or (anchor and anchor not in pages.anchors(file)):
            broken.append(target)
    assert not broken, broken


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(([^)]+)\)", pages.section("README.md", "The manual"))
    assert sorted(listed) == sorted(set(pages.PAGES) - {"README.md"})
