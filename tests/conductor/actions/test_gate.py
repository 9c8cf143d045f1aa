"""One project's requests leave room for another's."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from roost.cli.client.conductor import Api
from roost.common import bus
from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context, Role
from roost.common.errors import Busy
from roost.common.http.tokens import Tokens
from roost.common.instances import Build
from roost.common.nova import NovaRole
from roost.conductor.actions.gate import RUNNING, WAITING, Gate
from tests.rig.ledger import new_id

FLEET = {"nodes": [{"name": "cn", "resources": {"VCPU": 8}}]}


def test_requests_past_the_limit_wait_and_then_are_turned_away():
    gate, entered, leave = Gate(running=2, waiting=3), queue.Queue(), threading.Semaphore(0)

    def request():
        with gate.turn("flood"):
            entered.put(None)
            assert leave.acquire(timeout=30)

    with ThreadPoolExecutor(6) as callers:
        calls = [callers.submit(request) for _ in range(6)]
        assert isinstance(next(as_completed(calls, 30)).exception(), Busy)
        entered.get(timeout=30)
        for _ in range(4):
            entered.get(timeout=30)
            with gate.turn("other"):
                assert entered.empty()
            leave.release()
        leave.release()
    assert sum(call.exception() is None for call in calls) == 5


def test_a_projects_large_bodies_are_handled_one_at_a_time(local_cloud):
    cloud, entered, leave = local_cloud(FLEET), queue.Queue(), threading.Semaphore(0)
    flood, other = (Api(cloud.url, Tokens(cloud.database).create(name, Role.MEMBER, name)) for name in ("a", "b"))
    small = {"resources": {"VCPU": 1}}
    large = small | {"hints": {"different_host": [new_id() for _ in range(1000)]}}

    class SlowScheduler:
        def explain_request(self, context, request, node=None, top=0):
            entered.put((request.project, bool(request.hints)))
            assert leave.acquire(timeout=30)
            raise Busy("answered")

        def get_nova_role(self, context):
            return NovaRole(serves_nova=False, is_default=False)

    methods = {name: SchedulerClient.methods[name] for name in ("explain_request", "get_nova_role")}
    cloud.services.pop("scheduler").stop()
    cloud.bus.serve(bus.SCHEDULER, "slow", bus.Endpoint(methods, SlowScheduler()))
    with ThreadPoolExecutor(4) as callers:
        calls = [callers.submit(flood.post, "explain", body=large) for _ in range(2)]
        assert entered.get(timeout=30) == ("a", True)
        for api, body, expected in [(flood, small, ("a", False)), (other, large, ("b", True))]:
            calls.append(callers.submit(api.post, "explain", body=body))
            assert entered.get(timeout=30) == expected
        leave.release(4)
        assert entered.get(timeout=30) == ("a", True)
    assert {call.exception().message for call in calls} == {"answered"}


@pytest.mark.long
@pytest.mark.parametrize("way", ["http", "rpc"])
def test_a_project_whose_requests_all_hang_holds_up_no_other(local_cloud, way):
    cloud, answer, asked = local_cloud(FLEET), threading.Event(), []
    flood = Context(project_id="flood")
    cloud.settled(cloud.conductor.build_instances(flood, Build(name="v", resources={"VCPU": 1}))[0].id)

    class SlowAgent:
        def get_log(self, context, claim):
            asked.append(claim)
            assert answer.wait(60)
            return ""

    cloud.bus.serve(bus.AGENT, "agent", bus.Endpoint({"get_log": AgentClient.methods["get_log"]}, SlowAgent()))
    api = Api(cloud.url, Tokens(cloud.database).create("flood", Role.MEMBER, "flood"))
    get_log = {
        "http": lambda: api.get("instances", "v", "log"),
        "rpc": lambda: cloud.conductor.get_instance_log(flood, "v"),
    }
    with ThreadPoolExecutor(RUNNING + WAITING + 1) as callers:
        calls = [callers.submit(get_log[way]) for _ in range(RUNNING + WAITING + 1)]
        try:
            assert isinstance(next(as_completed(calls, 60)).exception(), Busy)
            assert len(Api(cloud.url, cloud.token).get("instances")) == 1
            assert len(asked) <= RUNNING
        finally:
            answer.set()
    assert len(asked) == RUNNING + WAITING
