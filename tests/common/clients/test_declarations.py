"""An RPC method's client, endpoint and handler all agree with its one declaration."""

import inspect
import threading
import typing
from concurrent.futures import ThreadPoolExecutor

import pytest

from roost.common import bus
from roost.common.clients import AgentClient, Client, ConductorClient, NovaClient, SchedulerClient
from roost.common.clients.base import rpc_call
from roost.common.context import Context, Role
from roost.common.errors import Forbidden, InvalidInput
from roost.common.messaging import OsloBus
from roost.common.wire import Amount

FLEET = {"nodes": [{"name": "A", "resources": {"VCPU": 8}}]}
CLIENTS = [SchedulerClient, NovaClient, ConductorClient, AgentClient]
OPEN_TO = {
    Role.READER: "get_instances get_group get_groups describe_group explain_request update_resource_stats "
    "usage_claim usage_update usage_drop get_images get_queue get_quota get_quotas get_usage get_nova_role "
    "explain_for_nova explain_nova_server",
    Role.MEMBER: "select_destinations create_group delete_group build_instances delete_instance stop_instance "
    "start_instance resize_instance migrate_instance confirm_move revert_move reboot_instance get_instance_log "
    "get_instance_config check_quota mark_instance",
    Role.AUDITOR: "try_moves find_selections find_instance_claims get_claims get_refusals count_capacity get_fleet_map "
    "get_node_specs get_seeds get_nodes get_node get_node_states locate_nodes get_aggregates get_aggregate get_pools "
    "get_pool get_queue_places get_fencing_cost get_trash solve_problem get_silent_nodes plan_loss get_plans get_plan "
    "get_holds get_nova_flavors "
    "get_recoveries count_for_nova plan_loss_for_nova plan_for_nova audit_nova get_nova_servers get_nova_server_names",
}


class Adder(Client):
    topic = "adder"

    @rpc_call(Role.MEMBER)
    def add(self, context: Context, first: Amount, *, second: Amount = 10) -> int:
        """The sum."""


class Handler:
    def add(self, context, first, second):
        return first + second


def test_a_declaration_gives_the_client_its_defaults_limits_and_role():
    local = bus.LocalBus()
    local.serve("adder", "a", bus.Endpoint(Adder.methods, Handler()))
    adder = Adder(local)
    assert (adder.add(Context(), 1), adder.add(context=Context(), first=1, second=2)) == (11, 3)
    with pytest.raises(InvalidInput, match="at least 0 at `first`"):
        adder.add(Context(), -1)
    with pytest.raises(Forbidden, match="member"):
        adder.add(Context(role=Role.READER), 1)
    with pytest.raises(TypeError):
        adder.add(Context(), 1, 2)


@pytest.mark.parametrize("handlers", [[], [Handler(), Handler()]], ids=len)
def test_a_method_needs_exactly_one_handler(handlers):
    with pytest.raises(TypeError, match="add needs one handler"):
        bus.Endpoint(Adder.methods, *handlers)


@pytest.mark.parametrize("client", CLIENTS)
def test_each_handler_takes_and_returns_what_is_declared(client, local_cloud):
    [endpoint] = local_cloud(FLEET).bus.endpoints(client.topic)
    for name in client.methods:
        declared, handler = getattr(client, name), endpoint.handler_of(name)
        assert typing.get_type_hints(handler) == {"context": Context} | typing.get_type_hints(declared), name
        for key, parameter in inspect.signature(handler).parameters.items():
            if parameter.default is not parameter.empty:
                assert parameter.default == inspect.signature(declared).parameters[key].default, name


def test_every_other_method_is_for_admins():
    methods = [each for client in CLIENTS for each in client.methods.items()]
    for role, names in OPEN_TO.items():
        assert {name for name, method in methods if method.role is role} == set(names.split())


def test_a_server_has_more_handler_threads_than_oslo_would_give_it():
    together = threading.Barrier(100, timeout=60)  # oslo.messaging's own default is 64

    class Waiter:
        def add(self, context, first, second):
            return together.wait()

    fake = OsloBus(url="fake:/")
    server = fake.serve("adder", "a", bus.Endpoint(Adder.methods, Waiter()))
    with ThreadPoolExecutor(100) as callers:
        assert sorted(callers.map(lambda _: Adder(fake).add(Context(), 0), range(100))) == list(range(100))
    server.stop()
    fake.close()
