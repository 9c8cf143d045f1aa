"""Takes one step for many instances at once: one message out, and one transaction for the answers."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace

from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context
from roost.common.errors import RoostError, Unavailable
from roost.common.logs import Outage, event
from roost.common.orders import Ack, Outcome
from roost.common.requests import Selection
from roost.conductor.model import Instance, view_of
from roost.conductor.store import InstanceStore, Swap
from roost.conductor.workflows import plan
from roost.conductor.workflows.steps import Become, Find, Select, Send, Step

LOG = logging.getLogger(__name__)


class Work(NamedTuple):
    instance: Instance
    step: Step

    @property
    def lane(self) -> tuple[str, str]:
        """Work in the same lane can share a message."""
        match self.step:
            case Select(together=together):
                return "select", together
            case Send(agent=agent):
                return "send", agent
            case Find():
                return "find", ""
        return "store", ""


class Runner:
    """It has no threads. Any number of runners may take the same step: only one result is stored."""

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
        return (
            Work(instance, plan.next_step(instance, self.store.clock(), self.max_attempts))
            if plan.has_work(instance)
            else None
        )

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
        stored = self.store.swap([(old, new) for old, new in zip(instances, results, strict=True) if new != old])
        for old, new in stored:
            log_change(old, new)
        return stored

    def _select(self, first: Instance, steps: Sequence[Select]) -> list[Instance]:
        request = replace(
            steps[0].request,
            instances=tuple(key for step in steps for key in step.request.instances),
            claims=tuple(key for step in steps for key in step.request.claims),
        )
        answers: Sequence[Selection | RoostError]
        try:
            answers = [each[0] for each in self._scheduler.select_destinations(Context(first.request_id), request)]
        except Unavailable:
            raise
        except RoostError as error:
            answers = [error] * len(steps)
        self._scheduler_outage.ended()
        return [step.then(answers[index]) for index, step in enumerate(steps)]

    def _find(self, first: Instance, steps: Sequence[Find]) -> list[Instance]:
        found = self._scheduler.find_selections(Context(first.request_id), [step.claim for step in steps])
        self._scheduler_outage.ended()
        return [step.then(found.get(step.claim)) for step in steps]

    def _send(self, instances: Sequence[Instance], steps: Sequence[Send]) -> list[Instance]:
        context, agent = Context(instances[0].request_id), steps[0].agent
        acks = self._orders(context, agent, steps)
        unanswered = sorted({s.order.node for s, ack in zip(steps, acks, strict=True) if _is_silent(ack)})
        places = self._scheduler.locate_nodes(context, unanswered) if unanswered else {}
        results = []
        for instance, step, ack in zip(instances, steps, acks, strict=True):
            place = places.get(step.order.node)
            if ack.outcome is not Outcome.PENDING:
                results.append(step.then(ack))
            elif not _is_silent(ack):
                results.append(instance)
            elif place is None:
                results.append(step.if_removed() if step.if_removed else instance)
            elif place.agent != agent:
                results.append(instance.served_by(step.order.node, place.agent))
            else:
                results.append(step.if_fenced() if place.fenced and step.if_fenced else instance)
        return results

    def _orders(self, context: Context, agent: str, steps: Sequence[Send]) -> list[Ack]:
        try:
            acks = self._agent(agent).execute_orders(context, [step.order for step in steps])
        except RoostError as error:
            self._agent_outages.setdefault(agent, Outage(LOG, f"the agent {agent}")).failed(error.message)
            return [Ack(Outcome.PENDING, error.message)] * len(steps)
        if outage := self._agent_outages.pop(agent, None):
            outage.ended()
        return acks


def log_change(old: Instance | None, new: Instance | None) -> None:
    """One line for each change of state or of reason."""
    instance = new or old
    if instance is None or (old and new and (old.state, old.reason) == (new.state, new.reason)):
        return
    view = view_of(instance)
    failure = new.failures[-1].reason if old and new and len(new.failures) > len(old.failures) else None
    event(
        LOG,
        view.state if new else "deleted",
        request=view.request_id,
        instance=view.id,
        name=view.name,
        claim=view.claim,
        node=view.node,
        reason=failure or view.reason,
    )


def _is_silent(ack: Ack) -> bool:
    """Pending with a reason: not work in progress, but an agent that cannot act."""
    return ack.outcome is Outcome.PENDING and bool(ack.reason)
