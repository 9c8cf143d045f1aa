"""The tables of a move's phases have no dead end and no row that cannot be reached."""

import pytest

from roost.conductor.state.instance import Phase
from roost.conductor.workflows.move_phases import END, TABLES


def reachable(table, start):
    found = [start]
    for phase in found:
        found += set(table[phase].values()) - set(found) if phase is not END else ()
    return set(found)


@pytest.mark.parametrize("operation", TABLES)
def test_every_phase_is_reached_from_select_and_leads_to_the_end(operation):
    table = TABLES[operation]
    assert reachable(table, Phase.SELECT) == {*table, END}
    assert [phase for phase in table if END not in reachable(table, phase)] == []
