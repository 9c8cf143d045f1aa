"""Compares the ledger, the agents' journals and guests, and the instances."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost.common.chunks import chunks
from roost.common.claims import ClaimState, Power, with_ledger_fields
from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context, Role
from roost.common.errors import RoostError
from roost.common.instances import AuditResult, Difference
from roost.common.resources import Writer
from roost.common.views import ClaimView, JournalView, NodeView
from roost.conductor.actions.audit_advice import with_advice
from roost.conductor.actions.audit_hardware import audit_hardware
from roost.conductor.actions.many_agents import ManyAgents, by_agent
from roost.conductor.actions.node_pages import all_nodes
from roost.conductor.state.instance import Instance
from roost.conductor.state.store import InstanceStore

LOG = logging.getLogger(__name__)

SETTLE_S = (0.2, 1.0)
"""Ledger, journals and instances cannot be read at one instant, so a difference must outlast these pauses to count."""
NODES_PER_MESSAGE = 200


class _Verdict(NamedTuple):
    """How one agent's journal compares with the ledger."""

    differences: list[Difference]
    with_guests: set[str]
    """The instances of which its driver has a guest."""


class Auditor:
    def __init__(
        self, store: InstanceStore, scheduler: SchedulerClient, agent: Callable[[str], AgentClient], many: ManyAgents
    ) -> None:
        self._store = store
        self._scheduler = scheduler
        self._agent = agent
        self._many = many

    def audit(self, context: Context) -> AuditResult:
        context.require(Role.AUDITOR)
        return self._settled(replace(context, role=Role.ADMIN), {})

    def fix(self, context: Context) -> AuditResult:
        """Have every agent poll and report now, which repairs journals from guests and the ledger from journals.

        Instances then follow the ledger by themselves.
        """
        context.require(Role.ADMIN)
        verdicts: dict[str, _Verdict | RoostError] = {}
        if not (result := self._compare(context, verdicts)).differences:
            return result
        silent: dict[str, _Verdict | RoostError] = {k: v for k, v in verdicts.items() if isinstance(v, RoostError)}
        agents = {k: v for k, v in by_agent(all_nodes(context, self._scheduler)).items() if k not in silent}
        self._many.ask(agents, lambda agent: self._agent(agent).report_now(context))  # the audit lists failures
        return self._settled(context, silent)

    def _settled(self, context: Context, verdicts: dict[str, _Verdict | RoostError]) -> AuditResult:
        """Only the agents that differed from the ledger are asked again."""
        result = self._compare(context, verdicts)
        for pause in SETTLE_S:
            if not any(difference.kind != "agent-unreachable" for difference in result.differences):
                break
            time.sleep(pause)
            verdicts = {k: v for k, v in verdicts.items() if isinstance(v, RoostError) or not v.differences}
            before, result = set(result.differences), self._compare(context, verdicts)
            result.differences[:] = [difference for difference in result.differences if difference in before]
        return result

    def _compare(self, context: Context, verdicts: dict[str, _Verdict | RoostError]) -> AuditResult:
        """Compare once, and add to `verdicts` the agents that it lacks. Operations in progress show as differences."""
        instances = list(self._store.everything())
        agents = by_agent(all_nodes(context, self._scheduler))
        on_node: dict[str, list[ClaimView]] = {node.id: [] for nodes in agents.values() for node in nodes}
        for keys in chunks(list(on_node), NODES_PER_MESSAGE):
            for view in self._scheduler.get_claims(context, keys):
                if view.writer is Writer.AGENT:
                    on_node[view.claim.node].append(view)
        unasked = {agent: nodes for agent, nodes in agents.items() if agent not in verdicts}
        verdicts |= self._many.ask(unasked, lambda agent: self._judge(context, agent, agents[agent], on_node))
        differences, guests = list[Difference](), set[str]()
        for agent, nodes in agents.items():
            if isinstance(verdict := verdicts[agent], RoostError):
                differences.append(Difference("agent-unreachable", None, nodes[0].name, verdict.message))
            else:
                differences += verdict.differences
                guests |= verdict.with_guests
        ledger = {view.claim.id: view for views in on_node.values() for view in views}
        differences += _with_instances(ledger, instances)
        differences += audit_hardware(context, self._scheduler, ledger.values())
        return AuditResult(len(on_node), len(ledger), len(instances), with_advice(differences, instances, guests))

    def _judge(
        self, context: Context, agent: str, nodes: Sequence[NodeView], on_node: Mapping[str, Sequence[ClaimView]]
    ) -> _Verdict:
        verdict = _Verdict([], set())
        for some in chunks(nodes, NODES_PER_MESSAGE):
            by_id = {node.id: node for node in some}
            journal = self._agent(agent).get_holdings(context, list(by_id))
            claims = {view.claim.id: view for key in by_id for view in on_node[key]}
            verdict.differences.extend(_with_journal(claims, journal, by_id))
            verdict.with_guests.update(each.claim.instance for each in journal.held if each.claim.id in journal.guests)
        return verdict


def _with_journal(
    ledger: dict[str, ClaimView], journal_view: JournalView, nodes: dict[str, NodeView]
) -> Iterator[Difference]:
    journal = {held.claim.id: held for held in journal_view.held}
    for key, view in ledger.items():
        held = journal.get(key)
        if held is None:
            kind = "unclaimed-reservation" if view.state is ClaimState.RESERVED else "not-in-journal"
            yield Difference(kind, key, view.node_name, f"the ledger has it as {view.state}; the journal lacks it")
        elif (with_ledger_fields(held.claim, view.claim), held.state) != (view.claim, view.state):
            detail = f"ledger: {view.claim.resources} {view.state}; journal: {held.claim.resources} {held.state}"
            yield Difference("ledger-differs", key, view.node_name, detail)
    for key, held in journal.items():
        name = nodes[held.claim.node].name
        if key not in ledger:
            yield Difference("not-in-ledger", key, name, "the journal holds it; the ledger does not count it")
        if key not in journal_view.guests and held.power is not Power.NONE:
            yield Difference("guest-missing", key, name, f"the driver has no guest of instance {held.claim.instance}")
    for key in journal_view.guests.keys() - journal.keys():
        yield Difference("guest-unclaimed", key, None, "the driver has a guest; the journal lacks its claim")


def _with_instances(ledger: dict[str, ClaimView], instances: Sequence[Instance]) -> Iterator[Difference]:
    by_id = {instance.id: instance for instance in instances}
    for instance in instances:
        if instance.home and instance.home.claim not in ledger:
            detail = f"instance {instance.name} lives in it; the ledger lacks it"
            yield Difference("instance-without-claim", instance.home.claim, instance.home.node_name, detail)
    for key, view in ledger.items():
        owner = by_id.get(view.claim.instance)
        if owner and view.state is not ClaimState.RESERVED and not owner.knows(key, view.claim.node):
            detail = f"it is {view.state} for instance {owner.name}, which does not know of it"
            yield Difference("instance-behind", key, view.node_name, detail)
        elif owner is None or key not in owner.claim_ids:
            detail = f"no instance has it; it is {view.state} for {view.claim.instance}"
            yield Difference("claim-without-instance", key, view.node_name, detail)
