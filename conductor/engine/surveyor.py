"""Asks agents what they have of instances."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context
from roost.common.errors import RoostError, Unavailable
from roost.common.requests import Selection
from roost.conductor.engine.silence import Silence
from roost.conductor.state.guest_record import read_record
from roost.conductor.state.instance import Instance, digest_of
from roost.conductor.workflows.copies import Copy, SurveyResult, same_claim


class Surveyor:
    def __init__(self, scheduler: SchedulerClient, agent: Callable[[str], AgentClient], silence: Silence) -> None:
        self._scheduler = scheduler
        self._agent = agent
        self._silence = silence

    def survey(self, context: Context, instance: Instance) -> SurveyResult:
        """A guest that migrates live can slip between two agents' answers, so if none is found, look again."""
        first = self._survey(context, instance)
        return first if any(copy.is_whole for copy in first.copies) else self._survey(context, instance)

    def copies(self, context: Context, agent: str, claims: Sequence[Selection]) -> list[Copy]:
        """All that one agent holds, on the nodes of these claims, of their instances."""
        nodes = {where.node: where for where in claims}
        instances = {where.decision.instance for where in claims if where.decision}
        with self._silence.calling(agent):
            view = self._agent(agent).get_holdings(context, sorted(nodes), sorted(instances))
        if view.guests.keys() - {held.claim.id for held in view.held}:
            raise Unavailable(f"the agent {agent} has yet to rebuild its journal from its guests")
        found = []
        for held in view.held:
            claim, detail = held.claim, view.details.get(held.claim.id)
            if claim.instance in instances:  # an agent of the first release lists them all
                node = replace(nodes[claim.node], claim=claim.id, allocations=claim.allocations, decision=claim)
                where = next((each for each in claims if same_claim(each, node)), node)
                if digest_of(where) not in (None, claim.digest):
                    where = replace(where, allocations=claim.allocations, decision=claim)
                record = read_record(detail.instance_record) if detail else None
                found.append(Copy(replace(where, agent=agent), held, view.guests.get(claim.id), detail, record))
        return found

    def _survey(self, context: Context, instance: Instance) -> SurveyResult:
        in_ledger = self._scheduler.find_instance_claims(context, [instance.id], cautious=True).get(instance.id, [])
        claims = {(where.claim, where.node): where for where in (*in_ledger, *instance.selections)}
        standings = self._silence.standings(context, (node for _, node in claims))
        places = {node: each.place for node, each in standings.items() if each.place}
        by_agent: dict[str, list[Selection]] = {}
        for where in claims.values():
            if place := places.get(where.node):
                by_agent.setdefault(place.agent, []).append(replace(where, agent=place.agent))
        copies: list[Copy] = []
        silent: dict[str, bool] = {}
        for agent, own in by_agent.items():
            if not all(self._silence.covers(agent, where.node) for where in own):
                with suppress(RoostError):
                    copies += self.copies(context, agent, own)
                    continue
            silent |= {where.node: places[where.node].fenced for where in own}
        unseen = (where for own in by_agent.values() for where in own)
        return SurveyResult(
            copies, [each for each in unseen if not any(same_claim(c.where, each) for c in copies)], silent
        )
