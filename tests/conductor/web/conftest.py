import pytest

from tests.rig.browser import FleetPage, start_browser


@pytest.fixture(scope="module")
def browser():
    with start_browser() as started:
        yield started


@pytest.fixture
def page(browser):
    """No test may leave an error of the script, or a breach of the content security policy."""
    yield (opened := FleetPage(browser))
    errors = opened.script_errors()
    opened.leave()
    assert errors == []
