import pytest

from roost.cli.client import conductor


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(("takes_s", "latest_s", "most_polls"), [(0.5, 0.55, 25), (5, 5.5, 50), (600, 601, 650)])
def test_the_end_of_a_wait_is_seen_soon_and_with_few_polls(monkeypatch, takes_s, latest_s, most_polls):
    clock, polls, api = Clock(), [], conductor.Api("http://127.0.0.1:1", "token")
    monkeypatch.setattr(conductor, "time", clock)
    monkeypatch.setattr(api, "look_up", lambda ids: polls.append(ids) or [{"id": "a", "state": "building"}])
    api.await_instances(["a"], lambda row: clock.now >= takes_s)
    assert takes_s <= clock.now <= latest_s and len(polls) <= most_polls
