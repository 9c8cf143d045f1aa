"""The same nodes pass Nova's own NUMA fitting and Roost's, but for the differences that docs/shapes.md lists."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.rig.needs import peer
from tests.sched.fitting.brute_force import free_cpus, ordinary_mb, ratio
from tests.sched.fitting.random_cases import ALIAS, trials


def as_nova_sees(cell, claims):
    here = [each for claim in claims for each in claim.cells if each.cell == cell.id]

    def used(size):
        return sum(each.memory_mb for each in here if each.page_size_kb == size) * 1024 // (size or 4)

    return {
        "id": cell.id,
        "socket": cell.socket,
        "shared": cell.shared_cpus,
        "dedicated": cell.dedicated_cpus,
        "taken": sorted(set(cell.dedicated_cpus) - free_cpus(cell, claims)),
        "cores": cell.cores,
        "floating": sum(len(each.vcpus) - len(each.pins) for each in here),
        "memory_mb": cell.memory_mb,
        "pages": [(4, ordinary_mb(cell) * 256, used(0)), *((s, n, used(s)) for s, n in cell.huge_pages.items())],
    }


def case_of(spec, claims, guest, claim):
    return guest.resources | {
        "roost_fits": bool(claim),
        "extra_specs": guest.extra_specs,
        "cells": [as_nova_sees(cell, claims) for cell in spec.facts.cells],
        "free_devices": [d.cell for d in spec.devices if not any(d.id in claim.allocations for claim in claims)],
        "cpu_ratio": ratio(spec, "VCPU"),
        "ram_ratio": ratio(spec, "MEMORY_MB"),
    }


def deliberate_difference(spec, guest, roost_fits):
    cells = spec.facts.cells
    if roost_fits and guest.threads == "isolate" and len(cells[0].cores[0]) > 1:
        return "isolate takes whole cores"
    if roost_fits and (guest.threads or guest.emulator) and not all(part.pinned for part in guest.parts):
        return "a cell with no pins is free of the thread policy"
    if not roost_fits and not guest.pinned and not guest.pages and any(cell.huge_pages for cell in cells):
        return "huge pages are not ordinary memory"
    return None


@pytest.mark.peers
def test_the_same_nodes_pass_as_in_nova():
    tried = [trial for seed in range(10, 13) for trial in trials(seed, node_count=15, guest_count=60)]
    given = json.dumps({"alias": ALIAS, "cases": [case_of(*trial) for trial in tried]})
    command = [peer("openstack") / "python", Path(__file__).with_name("nova_fit.py")]
    ran = subprocess.run(command, input=given, capture_output=True, text=True, timeout=280)
    assert ran.returncode == 0, ran.stderr[-3000:]
    outcomes = Counter()
    for (spec, claims, guest, claim), (nova_fits, afresh) in zip(tried, json.loads(ran.stdout), strict=True):
        if bool(claim) == nova_fits:
            outcomes[nova_fits] += 1
        elif bool(claim) == afresh:
            outcomes["one attempt does not disturb the next"] += 1
        else:
            difference = deliberate_difference(spec, guest, bool(claim))
            assert difference, (nova_fits, guest, spec, claims)
            outcomes[difference] += 1
    assert min(outcomes[True], outcomes[False]) > len(tried) / 8
    assert outcomes[True] + outcomes[False] > len(tried) * 0.93
