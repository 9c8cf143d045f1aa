"""The simulation holds on many seeds, can be replayed, and catches claim rules that are broken."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.broken_rules import BROKEN
from tests.simulation.chance import Violation
from tests.simulation.planning import OUTCOMES
from tests.simulation.world import FAULTS, run

SEEDS = 200
FIRST_TO_TRY = {9: 22, 10: 33, 21: 121, 22: 78, 28: 27}
"""By rule, a seed that catches it. It only saves time: if the random stream changes, the search goes on."""


@pytest.mark.long
def test_the_promises_hold_through_every_fault_and_outcome():
    seen = Counter()
    for seed in range(SEEDS):
        try:
            seen += run(seed)
        except (Violation, Exception) as error:
            pytest.fail(f"{error!r}; replay it with: python -m tests.simulation {seed}")
    moves = ("create", "stop", "start", "resize", "revert", "migrate", "live-migrate", "evacuate")
    wanted = [
        *FAULTS,
        *OUTCOMES,
        "drain",
        "fence",
        "guest followed",
        "guest adopted",
        "disk trashed",
        "confirm done",
        *("wait ended", "every wait ended", "eviction ordered", "preempted", "finished"),
        *(f"{op} {end}" for op in moves for end in ("done", "failed")),
    ]
    assert [what for what in wanted if not seen[what]] == []


def test_the_promises_hold_on_the_first_seeds():
    assert sum((run(seed) for seed in range(40)), Counter())["database restored"]


@pytest.mark.long
@pytest.mark.parametrize("rule", BROKEN)
def test_a_broken_claim_rule_is_caught(rule):
    with pytest.raises(Violation):
        for seed in range(FIRST_TO_TRY.get(rule, 1), 1000):
            run(seed, BROKEN[rule])


def test_a_seed_replays_alike_in_another_process():
    lines = []
    run(7, say=lines.append)
    replay = subprocess.run(
        [sys.executable, "-m", "tests.simulation", "7"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert len(lines) > 50 and replay.stdout.splitlines()[:-2] == lines
