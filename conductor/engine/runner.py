"""Takes one step for many instances at once: one message out, and one transaction for the answers."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace

from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context
from roost.common.errors import RoostError, Unavailable
from roost.common.logs import Outage
from roost.common.orders import Ack, Outcome, blocked
from roost.common.requests import Request, Selection
from roost.common.views import Location
from roost.conductor.state.instance import Instance
from roost.conductor.state.store import InstanceStore, Swap
from roost.conductor.workflows import dispatch
from roost.conductor.workflows.instructions import Become, Find, Instruction, Select, Send

LOG = logging.getLogger(__name__)


class Work(NamedTuple):
    instance: Instance
    step: Instruction

    @property
    def lane(self) -> tuple[str, str]:
        """Work in the same lane can share a message."""
        match self.step:
            case Select(batch=batch):
                return "select", batch
            case Send(agent=agent):
                return "send", agent
            case Find():
                return "find", ""
        return "store", ""


class Runner:
    """Has no threads. Any number of runners may take the same step: only one result is stored."""

    def __init__(
        self,
        store: InstanceStore,
        scheduler: SchedulerClient,
        agent: Callable[[str], AgentClient],
        max_attempts: int,
    ) -> None:
        self.store = store
        self.max_attempts = max_attempts
        self._scheduler = scheduler
        self._agent = agent
        self._scheduler_outage = Outage(LOG, "the scheduler")
        self._agent_outages: dict[str, Outage] = {}

    def plan(self, instance: Instance) -> Work | None:
        step = dispatch.next_step(instance, self.store.clock(), self.max_attempts)
        return Work(instance, step) if step else None

    def run(self, lane: Sequence[Work]) -> list[Swap]:
        """Take the steps of one lane, and return what was stored. The other instances should be tried again."""
        instances, steps = [work.instance for work in lane], [work.step for work in lane]
        results: Sequence[Instance | None]
        try:
            match steps[0]:
                case Select():
                    results = self._select(instances[0], cast(list[Select], steps))
                case Find():
                    results = self._find(instances[0], cast(list[Find], steps))
                case Send():
                    results = self._send(instances, cast(list[Send], steps))
                case Become():
                    results = [step.instance for step in cast(list[Become], steps)]
        except Unavailable as error:
            self._scheduler_outage.failed(error.message)
            return []
        return self.store.swap([(old, new) for old, new in zip(instances, results, strict=True) if new != old])

    def _select(self, first: Instance, steps: Sequence[Select]) -> list[Instance]:
        answers: Sequence[Selection | RoostError]
        try:
            answers = self._reserve(Context(first.request_id), [step.request for step in steps])
        except Unavailable:
            raise
        except RoostError as error:
            answers = [error] * len(steps)
        self._scheduler_outage.ended()
        return [step.then(answers[index]) for index, step in enumerate(steps)]

    def _reserve(self, context: Context, requests: Sequence[Request]) -> list[Selection]:
        if requests[0].move and len(requests) > 1:
            return self._scheduler.select_together(context, tuple(requests))
        request = replace(
            requests[0],
            instances=tuple(key for each in requests for key in each.instances),
            claims=tuple(key for each in requests for key in each.claims),
        )
        return [each[0] for each in self._scheduler.select_destinations(context, request)]

    def _find(self, first: Instance, steps: Sequence[Find]) -> list[Instance]:
        found = self._scheduler.find_selections(Context(first.request_id), [step.claim for step in steps])
        self._scheduler_outage.ended()
        return [step.then(found.get(step.claim)) for step in steps]

    def _send(self, instances: Sequence[Instance], steps: Sequence[Send]) -> list[Instance]:
        context = Context(instances[0].request_id)
        to_look_up = [step.order.claim for step in steps if step.unless]
        found = self._scheduler.find_selections(context, to_look_up) if to_look_up else {}
        results = [
            step.unless(found.get(step.order.claim)) if step.unless else instance
            for instance, step in zip(instances, steps, strict=True)
        ]
        due = [index for index, instance in enumerate(instances) if results[index] == instance]
        acks = self._orders(context, steps[0].agent, [steps[index] for index in due]) if due else []
        unreachable = sorted({steps[index].order.node for index, ack in zip(due, acks, strict=True) if ack.blocked})
        places = self._scheduler.locate_nodes(context, unreachable) if unreachable else {}
        for index, ack in zip(due, acks, strict=True):
            results[index] = _after_ack(instances[index], steps[index], ack, places.get(steps[index].order.node))
        return results

    def _orders(self, context: Context, agent: str, steps: Sequence[Send]) -> list[Ack]:
        try:
            acks = self._agent(agent).execute_orders(context, [step.order for step in steps])
        except RoostError as error:
            self._agent_outages.setdefault(agent, Outage(LOG, f"the agent {agent}")).failed(error.message)
            return [blocked(error.message)] * len(steps)
        if outage := self._agent_outages.pop(agent, None):
            outage.ended()
        return acks


def _after_ack(instance: Instance, step: Send, ack: Ack, place: Location | None) -> Instance:
    """The instance after the agent's answer. `place` locates a blocked order's node, and is None if it was removed."""
    if ack.outcome is not Outcome.PENDING:
        return step.then(ack)
    if not ack.blocked:
        return instance.with_epoch(step.order.claim, ack.epoch) if ack.epoch else instance
    if place and place.agent != step.agent:
        return instance.with_agent(step.order.node, place.agent)
    if place and not place.fenced:
        return instance
    otherwise = step.if_fenced if place else step.if_removed or step.if_fenced
    return otherwise() if otherwise else instance
