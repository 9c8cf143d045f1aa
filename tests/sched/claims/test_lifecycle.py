"""`admit`, and the fields of a claim that the ledger owns."""

import pytest
from msgspec.structs import replace

from roost.common.claims import Claim, ClaimState
from roost.common.context import Context
from roost.common.errors import Conflict
from roost.common.instances import Build
from roost.common.reports import ClaimStatus
from roost.common.resources import Writer
from roost.sched.claims.lifecycle import ClaimEvent, admit, advance
from roost.sched.ledger.records import ClaimRecord
from roost.testing import wait_until
from tests.rig.ledger import new_id
from tests.sched.claims.test_reporting import Reporter


def allocation(agent, vcpus):
    key = new_id()
    return ClaimRecord(Claim(key, key, agent.spec.id, {agent.spec.id: {"VCPU": vcpus}}), writer=Writer.API)


def test_an_allocation_may_take_the_room_that_its_own_step_frees_and_no_more():
    agent = Reporter()
    old, new = allocation(agent, 100), allocation(agent, 100)
    admit(agent.cache, ClaimEvent.ALLOCATE, [old])
    with agent.cache.trial(), pytest.raises(Conflict, match="A is short of 100 VCPU"):
        admit(agent.cache, ClaimEvent.ALLOCATE, [new])
    admit(agent.cache, ClaimEvent.ALLOCATE, [new], freed=[old])
    assert agent.states == {new.id: ClaimState.CLAIMED}


def test_an_event_that_the_table_lacks_changes_nothing():
    agent = Reporter()
    record = allocation(agent, 1)
    with pytest.raises(KeyError):
        advance(agent.cache, ClaimEvent.ALLOCATE, record)  # only `admit` creates a claim
    admit(agent.cache, ClaimEvent.ALLOCATE, [record])
    with pytest.raises(KeyError):
        admit(agent.cache, ClaimEvent.RESERVE, [record])
    assert agent.states == {record.id: ClaimState.CLAIMED}


@pytest.mark.parametrize("project", ["", "another"])
@pytest.mark.parametrize("message", ["cast", "snapshot"])
def test_a_report_does_not_change_a_claims_project(message, project):
    agent = Reporter()
    claim = agent.ledger.place({"VCPU": 2}, project="blue").decision
    reported = replace(claim, project=project)
    deliver = (
        agent.usage(reported, ClaimState.CLAIMED) if message == "cast" else agent.snapshot([ClaimStatus(reported)])
    )
    deliver()
    record = agent.cache.claims[claim.id]
    assert (record.state, record.claim) == (ClaimState.CLAIMED, claim)


@pytest.mark.parametrize("id_is_reused", [False, True])
def test_a_claim_that_a_restored_ledger_lacks_keeps_the_agents_project(id_is_reused):
    agent = Reporter()
    key = agent.ledger.place({"VCPU": 2}, project="blue").claim if id_is_reused else new_id()
    claim = Claim(key, new_id(), agent.spec.id, {agent.spec.id: {"VCPU": 500}}, project="green")
    agent.usage(claim, ClaimState.CLAIMED)()
    assert agent.cache.claims[key].claim == claim


def test_the_audit_accepts_an_agent_that_has_dropped_a_ledger_field(local_cloud):
    cloud = local_cloud({"nodes": [{"name": "A", "resources": {"VCPU": 8}}]})
    [endpoint] = cloud.bus.endpoints("roost-agent")

    class OlderAgent:
        def dispatch(self, name, context, arguments):
            for order in arguments.get("orders", ()):
                order.get("decision", {}).pop("project", None)
            return endpoint.dispatch(name, context, arguments)

    cloud.bus.serve("roost-agent", "agent", OlderAgent())
    cloud.conductor.build_instances(Context(project_id="blue"), Build(name="web", resources={"VCPU": 1}))
    assert cloud.settled("web").state == "active"
    wait_until(lambda: cloud.scheduler.get_node(Context(), "A").claims[0].state is ClaimState.CLAIMED)
    assert [guest.claim.project for guest in cloud.services["agent"].driver.guests()] == [""]
    assert [view.claim.project for view in cloud.scheduler.get_node(Context(), "A").claims] == ["blue"]
    assert cloud.audit() == []
