"""Compares the ledger, the agents' journals and guests, and the instances."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence

from roost.common.chunks import chunks
from roost.common.claims import ClaimState, Power, with_ledger_fields
from roost.common.clients import PAGE, AgentClient, SchedulerClient
from roost.common.context import Context, Role
from roost.common.errors import RoostError, Unavailable
from roost.common.instances import AuditResult, Difference
from roost.common.resources import Writer
from roost.common.views import ClaimView, JournalView, NodeState, NodeView
from roost.conductor.actions.audit_advice import with_advice
from roost.conductor.actions.audit_hardware import audit_hardware
from roost.conductor.state.instance import Instance
from roost.conductor.state.store import InstanceStore

LOG = logging.getLogger(__name__)

SETTLE_S = (0.2, 1.0)
"""Ledger, journals and instances cannot be read at one instant, so a difference must outlast these pauses to count."""
NODES_PER_MESSAGE = 200


class Auditor:
    def __init__(self, store: InstanceStore, scheduler: SchedulerClient, agent: Callable[[str], AgentClient]) -> None:
        self._store = store
        self._scheduler = scheduler
        self._agent = agent

    def audit(self, context: Context) -> AuditResult:
        context.require(Role.ADMIN)
        result = self.compare(context)
        for pause in SETTLE_S:
            if not any(difference.kind != "agent-unreachable" for difference in result.differences):
                break
            time.sleep(pause)
            before, result = set(result.differences), self.compare(context)
            result.differences[:] = [difference for difference in result.differences if difference in before]
        return result

    def fix(self, context: Context) -> AuditResult:
        """Have every agent poll and report now, which repairs journals from guests and the ledger from journals.

        Instances then follow the ledger by themselves.
        """
        context.require(Role.ADMIN)
        if not self.compare(context).differences:
            return self.audit(context)
        agents = {node.agent for node in self._nodes(context) if node.agent and node.state is not NodeState.DOWN}
        for agent in sorted(agents):
            with contextlib.suppress(Unavailable):  # the audit below lists it
                self._agent(agent).report_now(context)
        return self.audit(context)

    def compare(self, context: Context) -> AuditResult:
        """Compare once. The result includes transient differences from operations in progress."""
        instances = list(self._store.everything())
        by_agent: dict[str, dict[str, NodeView]] = {}
        for node in self._nodes(context):
            if node.agent:
                by_agent.setdefault(node.agent, {})[node.id] = node
        ledger: dict[str, ClaimView] = {}
        differences: list[Difference] = []
        guests: set[str] = set()
        for agent, nodes in by_agent.items():
            reachable = True
            for keys in chunks(list(nodes), NODES_PER_MESSAGE):
                claims = {v.claim.id: v for v in self._scheduler.get_claims(context, keys) if v.writer is Writer.AGENT}
                ledger |= claims
                try:
                    if reachable:
                        journal = self._agent(agent).get_holdings(context, keys)
                        guests |= {held.claim.instance for held in journal.held if held.claim.id in journal.guests}
                        differences += _with_journal(claims, journal, nodes)
                except RoostError as error:
                    reachable = False
                    differences.append(Difference("agent-unreachable", None, nodes[keys[0]].name, error.message))
        differences += _with_instances(ledger, instances)
        differences += audit_hardware(context, self._scheduler, ledger.values())
        advised = with_advice(differences, instances, guests)
        return AuditResult(sum(map(len, by_agent.values())), len(ledger), len(instances), advised)

    def _nodes(self, context: Context) -> Iterator[NodeView]:
        page = self._scheduler.get_nodes(context)
        yield from page
        while len(page) == PAGE:
            page = self._scheduler.get_nodes(context, page[-1].id)
            yield from page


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
