import gzip

import pytest
from msgspec.structs import replace

from bench import outages
from bench.outages import NodeOutage, replay
from roost.agent.drivers.base import Guest
from tests.simulation.chance import Violation
from tests.simulation.hardware import key_of

NODES = 30
DOWNTIME_S = 20_000
FASTEST_S, SLOWEST_S = 180 - 60 + 20, 180 + 20 + 6
"""Silence counts from the last report. Then a call times out, the fence is made, and each step waits for a look."""

pytestmark = pytest.mark.long


def deaths(count, downtime=DOWNTIME_S):
    return [NodeOutage(1000, downtime, f"cn-{number + 1}") for number in range(count)]


def times_down(trace, **recovery):
    guests = replay(trace, NODES, **recovery).guests
    assert not guests.down
    assert len(guests.ended) == sum(outage.instances for outage in trace) == 6 * len(trace)
    return sorted(seconds for seconds, _ in guests.ended)


def test_one_death_is_recovered_in_about_the_down_time():
    times = times_down(trace := deaths(1))
    assert FASTEST_S <= times[0] <= times[-1] <= SLOWEST_S
    assert trace[0].marks == {"powered off"}


def test_six_deaths_together_are_held_until_the_nodes_return():
    times = times_down(trace := deaths(6))
    assert DOWNTIME_S <= times[0] <= times[-1] <= DOWNTIME_S + 4
    assert [outage.marks for outage in trace] == [{"brake"}] * 6


def test_the_rate_limit_holds_for_an_hour():
    times = times_down(trace := deaths(2), max_per_hour=1)
    assert times[5] <= SLOWEST_S
    assert 3600 + FASTEST_S <= times[6] <= times[-1] <= 3600 + SLOWEST_S + 24
    assert sum("rate limit" in outage.marks for outage in trace) == 1


def test_instances_without_room_are_stranded_until_the_nodes_return():
    times = times_down(trace := deaths(9), max_silent=9)
    assert sum(seconds < DOWNTIME_S for seconds in times) == (NODES - 9) * 2
    assert any("stranded" in outage.marks for outage in trace)


def test_a_guest_that_runs_twice_is_noticed():
    world = replay([], NODES)
    first = next(iter(world.hardware.guests.values())).claim
    second = replace(first, node="another")
    world.hardware.guests[key_of(second)] = guest = Guest(second, running=True)
    with pytest.raises(Violation, match="runs twice"):
        world.guests.guest_started(guest)


def test_a_short_outage_ends_before_recovery_acts(tmp_path, capsys):
    (path := tmp_path / "outages.csv.gz").write_bytes(gzip.compress(b"at,downtime,node\n0,50,cn-2\n"))
    outages.main([str(path), "--nodes", "4"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"ended before recovery acted 1 1", "if nothing recovered 6 50 50 50 50"} <= set(lines)


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [("0,5,cn-5", "not one of"), ("0,-5,cn-1", "negative"), ("0,5,cn-1\n4,5,cn-1", "still down"), ("0", "float")],
)
def test_a_bad_file_is_refused(tmp_path, capsys, rows, complaint):
    (path := tmp_path / "outages.csv").write_text(f"at,downtime,node\n{rows}\n")
    with pytest.raises(SystemExit):
        outages.main([str(path), "--nodes", "4"])
    assert complaint in capsys.readouterr().err
