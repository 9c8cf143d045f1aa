"""A pytest fixture. Enable it with `pytest_plugins = ["roost.testing.fixtures"]`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from roost.testing.cloud import Cloud


@pytest.fixture
def roost_cloud(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Cloud]]:
    """Starts a `Cloud`, given its arguments after the folder, and stops it when the test ends."""
    with contextlib.ExitStack() as clouds:

        def start(*arguments: Any, **settings: Any) -> Cloud:
            return clouds.enter_context(Cloud(tmp_path_factory.mktemp("cloud"), *arguments, **settings))

        yield start
