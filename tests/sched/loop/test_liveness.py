"""Whose silence counts, and what is logged of it, with several schedulers on one ledger."""

import logging

import pytest
import sqlalchemy as sa

from roost.common.context import Context
from roost.common.reports import Applicant
from roost.sched.decision.policy import load_policy
from roost.sched.fleet.liveness import states_not_up
from roost.sched.fleet.registration import open_epoch
from roost.sched.ledger.store import HEAD
from roost.sched.loop.node_watch import MAX_CHANGES
from tests.rig.ledger import configured
from tests.rig.loops import INTERVAL_S, HandLoop, node_id, report_of

DOWN_S = 10


@pytest.fixture(scope="module")
def in_service():
    return load_policy(configured({"DEFAULT": {"service_down_time": DOWN_S}})).in_service


class Cloud:
    """Two schedulers and the node `dead`, which was last heard at time 0."""

    def __init__(self, database, clock, in_service):
        self._database, self.clock, self._in_service = database, clock, in_service
        self.a, self.b = self.new_scheduler(), self.new_scheduler()
        self.living = []
        self.a.offer_report(report_of("dead"))
        self.run(0)

    def new_scheduler(self):
        return HandLoop(self._database, self.clock, in_service=lambda: self._in_service)

    def run(self, seconds):
        """A turn of each scheduler now and after each second. The living report to the last that has its broker."""
        for second in range(seconds + 1):
            self.clock.elapsed += bool(second)
            hearing = [loop for loop in (self.a, self.b) if not loop.broker.since]
            if hearing and self.living:
                hearing[-1].offer_report(report_of(*self.living))
            self.a.turn()
            self.b.turn()

    def down(self):
        def names(cache):
            return {cache.providers[key].name for key in states_not_up(cache, self._in_service, self.clock.time())}

        return self.a.read(Context(), names)

    def silence(self):
        return self.clock.time() - self.a.read(Context(), lambda cache: cache.heartbeats[node_id("dead")].heard_at)


@pytest.fixture
def cloud(database, clock, in_service):
    return Cloud(database, clock, in_service)


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.INFO)
    return lambda: [record.getMessage() for record in caplog.records if record.name == "roost.sched.liveness"]


def cut_off(loop, what, away=True):
    if what == "database":
        loop.store.away = away
    elif away:
        loop.broker.failed("refused")
    else:
        loop.broker.ended()


def play(cloud, outages, until):
    """Each outage is a scheduler's name, what it loses, and the start and the end."""
    for second in range(until):
        for name, what, start, end in outages:
            if second in (start, end):
                cut_off(getattr(cloud, name), what, second == start)
        cloud.run(0)
        cloud.clock.elapsed += 1


@pytest.mark.parametrize("second", ["broker", "database"])
@pytest.mark.parametrize("first", ["broker", "database"])
def test_a_node_that_was_down_before_an_outage_stays_down(cloud, first, second):
    play(cloud, [("a", first, 12, 20), ("b", second, 12, 20)], 21)
    assert (cloud.down(), cloud.silence()) == ({"dead"}, 13)


@pytest.mark.parametrize(
    ("outages", "nobody_heard_s"),
    [
        ([("a", "broker", 3, 20), ("b", "broker", 3, 20)], 17),
        ([("a", "broker", 3, 20), ("b", "broker", 6, 15)], 9),
        ([("a", "broker", 3, 15), ("b", "database", 6, 20)], 9),
        ([("a", "broker", 3, 12), ("a", "database", 8, 20), ("b", "database", 3, 20)], 17),
        ([("a", "broker", 3, 6), ("b", "broker", 6, 9)], 0),
        ([("a", "broker", 3, 8)], 0),
        ([("a", "database", 3, 8)], 0),
    ],
)
@pytest.mark.parametrize("living", [[], ["alive"]])
def test_only_the_time_in_which_no_scheduler_could_hear_is_forgiven(cloud, outages, nobody_heard_s, living):
    cloud.living = living
    play(cloud, outages, 22)
    assert 22 - cloud.silence() == pytest.approx(nobody_heard_s, abs=1)


def test_an_outage_between_two_turns_is_forgiven_for_as_long_as_it_lasted(cloud):
    for loop in (cloud.a, cloud.b):
        loop.broker.failed("refused")
    cloud.clock.elapsed += 20
    for loop in (cloud.a, cloud.b):
        loop.broker.ended()
    cloud.clock.elapsed += 3
    assert cloud.silence() == 3


def test_a_report_that_comes_before_the_probe_does_not_cost_the_others_their_forgiveness(cloud):
    play(cloud, [("a", "broker", 1, None), ("b", "broker", 1, None)], 20)
    cloud.a.offer_report(report_of("quick"))
    cloud.run(0)
    cloud.a.broker.ended()
    assert (cloud.down(), cloud.silence()) == (set(), 1)


def test_a_request_that_comes_before_the_probe_finds_the_nodes_up(cloud):
    play(cloud, [("a", "broker", 1, None), ("b", "broker", 1, None)], 20)
    cloud.a.broker.recovering = True
    assert cloud.down() == set()


def test_a_report_that_waited_out_one_schedulers_outage_does_not_revive_a_node(cloud):
    cloud.a.store.away = True
    cloud.a.offer_report(report_of("dead"))
    cloud.run(2 * DOWN_S)
    cloud.a.store.away = False
    assert cloud.down() == {"dead"}


def test_a_report_that_waited_out_an_outage_of_all_keeps_its_node_up(cloud):
    cloud.a.store.away = cloud.b.store.away = True
    cloud.a.offer_report(report_of("dead"))
    cloud.run(2 * DOWN_S)
    cloud.a.store.away = False
    assert cloud.down() == set()


def test_one_line_when_a_node_goes_down_and_one_when_it_returns(cloud, lines):
    cloud.living = ["alive"]
    cloud.run(DOWN_S - 1)
    assert lines() == []
    cloud.run(3)
    cloud.a = cloud.new_scheduler()
    cloud.run(2 * DOWN_S)
    cloud.living.append("dead")
    cloud.run(3)
    assert lines() == [
        'a node is down node=dead agent=agent why="has been silent for 10 s"',
        "a node is back node=dead agent=agent",
    ]


def test_a_dead_node_causes_no_more_writes(cloud, database):
    def position():
        with database.reading() as connection:
            return connection.scalar(sa.select(HEAD.c.position))

    cloud.run(DOWN_S + 1)
    before = position()
    cloud.run(10)
    assert position() == before


def test_an_agent_that_registers_again_is_logged_only_if_it_then_stays_silent(cloud, lines):
    def register(epoch):
        applicant = Applicant(node_id("dead"), "dead")
        cloud.a.submit_write(Context(), lambda cache: open_epoch(cache, applicant, "agent", epoch, INTERVAL_S, 0))

    cloud.run(DOWN_S - 1)
    register(2)
    cloud.run(DOWN_S - 1)
    assert lines() == []
    cloud.run(3)
    register(3)
    cloud.run(3)
    assert lines() == ['a node is down node=dead agent=agent why="has not reported since its agent registered"']
    cloud.a.offer_report(report_of("dead", epoch=3))
    cloud.run(2)
    assert lines()[1:] == ["a node is back node=dead agent=agent"]


@pytest.mark.parametrize("what", ["broker", "database"])
def test_an_outage_that_is_forgiven_logs_no_node(cloud, lines, what):
    play(cloud, [("a", what, 6, 26), ("b", what, 6, 26)], 28)
    cloud.living = ["dead"]
    cloud.run(DOWN_S)
    assert lines() == []


def test_a_scheduler_that_starts_gives_the_nodes_time_to_be_heard(cloud, lines):
    cloud.a.offer_report(report_of("alive"))
    cloud.run(0)
    cloud.clock.elapsed += 3600
    cloud.a, cloud.b = cloud.new_scheduler(), cloud.new_scheduler()
    cloud.run(INTERVAL_S)
    cloud.living = ["alive"]
    cloud.run(DOWN_S)
    assert [line.split(" agent=")[0] for line in lines()] == ["a node is down node=dead"]


def test_a_fleet_that_goes_down_at_once_takes_few_lines(cloud, lines):
    names = [f"cn-{n}" for n in range(MAX_CHANGES + 99)]
    cloud.a.offer_report(report_of(*names))
    cloud.run(DOWN_S + 2)
    cloud.a.offer_report(report_of("dead", *names))
    cloud.run(3)
    assert [line.split(" first=")[0] for line in lines()] == [
        f"nodes are {what} count={count}" for what in ("down", "back") for count in (MAX_CHANGES, 100)
    ]
