"""Every name that a release made public still exists, and still takes what it took."""

from pathlib import Path

import pytest

from tests.released import surface

RELEASES = sorted(Path(__file__).parent.glob("*.txt"))


def parts_now(name, others):
    kind, _, target = name.partition(" ")
    try:
        if kind == "python":
            return surface.python_parts(target)
        return surface.parameters(target) if kind == "call" else others[name]
    except (ImportError, AttributeError, KeyError):
        return None


def breaks(name, then, now):
    if now is None:
        return [f"{name} is gone"]
    lost = [f"{name} has lost {part}" for part in then if part not in now and f"{part}=" not in now]
    required = [part for part in now if not part.endswith("=")] if name.startswith(("call ", "rpc ")) else []
    return lost + [f"{name} now requires {part}" for part in required if part not in then]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_name_is_kept(release):
    others, found = dict(surface.other_lines()), []
    for line in release.read_text().splitlines():
        name, _, parts = line.partition(" |")
        found += breaks(name, parts.split(), parts_now(name, others))
    assert found == []


@pytest.mark.parametrize(
    ("name", "then"),
    [
        ("python roost.common.clients:NoSuchClient", []),
        ("python roost.common.context:Role", ["OWNER:owner"]),
        ("call roost.common.clients:SchedulerClient.get_node", ["0:self", "1:context"]),
        ("call roost.common.clients:SchedulerClient.get_node", ["0:self", "1:node", "2:context"]),
        ("command roost instance list", ["--no-such-flag"]),
        ("json table instances", ["tombstoned"]),
    ],
)
def test_a_break_would_be_noticed(name, then):
    assert breaks(name, then, parts_now(name, dict(surface.other_lines())))
