"""Takes one step for many instances at once: one message out, and one transaction for the answers."""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace

from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context
from roost.common.errors import Busy, RoostError, Unavailable
from roost.common.logs import Outage
from roost.common.names import random_id
from roost.common.orders import Ack, Order, Outcome, Verb, blocked
from roost.common.requests import Request, Selection
from roost.common.views import Location
from roost.conductor.engine.order_messages import messages_of
from roost.conductor.engine.silence import NodeStanding, Silence
from roost.conductor.engine.surveyor import Surveyor
from roost.conductor.state.instance import Instance
from roost.conductor.state.store import InstanceStore, Swap, Wait
from roost.conductor.workflows import dispatch
from roost.conductor.workflows.attempts import Retries
from roost.conductor.workflows.instructions import Become, Find, Inspect, Instruction, ReadLog, Select, Send, Survey

LOG = logging.getLogger(__name__)


class Lane(NamedTuple):
    """Work in the same lane can share a message. Projects have lanes of their own, so none queues behind another."""

    kind: str
    key: str
    project: str


class Work(NamedTuple):
    instance: Instance
    step: Instruction
    silent: bool = False
    """The step is for an agent that is known to be silent, which will not be called."""

    @property
    def lane(self) -> Lane:
        project = self.instance.project
        match self.step:
            case Select(batch=batch):
                return Lane("select", batch, project)
            case Send(agent=agent):
                return Lane("silent", "send", project) if self.silent else Lane("send", agent, project)
            case Find():
                return Lane("find", "", project)
            case Inspect(agent=agent):
                return Lane("silent", "inspect", project) if self.silent else Lane("inspect", agent, project)
            case Survey() | ReadLog():
                return Lane("survey", self.instance.id, project)
        return Lane("store", "", project)


class Runner:
    """Has no threads. Any number of runners may take the same step: only one result is stored."""

    def __init__(
        self,
        store: InstanceStore,
        scheduler: SchedulerClient,
        agent: Callable[[str], AgentClient],
        silence: Silence,
        max_attempts: int,
        new_id: Callable[[], str] = random_id,
    ) -> None:
        self.store = store
        self.max_attempts = max_attempts
        self._scheduler = scheduler
        self._agent = agent
        self._new_id = new_id
        self._silence = silence
        self._surveyor = Surveyor(scheduler, agent, silence)
        self._scheduler_outage = Outage(LOG, "the scheduler")

    def plan(self, instance: Instance) -> Work | None:
        step = dispatch.next_step(instance, self.store.clock(), Retries(self.max_attempts, self._new_id))
        return Work(instance, step, self._is_for_silent_agent(step)) if step else None

    def run(self, lane: Sequence[Work], ping: bool = False) -> list[Swap]:
        """Take the steps of one lane. Returns what was stored, with None for an instance that is gone or set aside.

        The other instances should be tried again. With `ping`, the lane's agent must first show that it is alive.
        """
        instances, steps = [work.instance for work in lane], [work.step for work in lane]
        context, first = Context(instances[0].request_id, instances[0].project), steps[0]
        if ping and isinstance(first, Send | Inspect) and not self._is_for_silent_agent(first):
            self._silence.ping(context, first.agent)
        results: Sequence[Instance | Wait | None]
        try:
            match first:
                case Select():
                    results = self._select(context, instances, cast(list[Select], steps))
                case Find():
                    results = self._find(context, instances, cast(list[Find], steps))
                case Inspect():
                    results = self._inspect(context, lane, cast(list[Inspect], steps))
                case Survey():
                    results = [self._survey(context, instances[0], first)]
                case ReadLog():
                    results = [first.then(self._log(context, first))]
                case Send():
                    results = self._send(context, lane, cast(list[Send], steps))
                case Become():
                    results = [step.instance for step in cast(list[Become], steps)]
        except Busy:
            return []
        except Unavailable as error:
            self._scheduler_outage.failed(error.message)
            return []
        waits = [each for each in results if isinstance(each, Wait)]
        self.store.set_aside(waits)
        changes = zip(instances, results, strict=True)
        stored = self.store.swap([(old, new) for old, new in changes if not isinstance(new, Wait) and new != old])
        return [*stored, *((wait.instance, None) for wait in waits)]

    def _is_for_silent_agent(self, step: Instruction) -> bool:
        match step:
            case Send(agent=agent, order=Order(node=node)) | Inspect(agent=agent, where=Selection(node=node)):
                return self._silence.covers(agent, node)
        return False

    def _may_call(self, work: Work) -> bool:
        return not (work.silent or self._is_for_silent_agent(work.step))

    def _or_wait(self, old: Instance, new: Instance, agent: str, node: str, standing: NodeStanding) -> Instance | Wait:
        """`new` must follow from the same `standing`, or the instance could wait for a change that has come."""
        return Wait(old, node, standing.mark) if new == old and self._silence.covers(agent, node) else new

    def _select(self, context: Context, instances: Sequence[Instance], steps: Sequence[Select]) -> list[Instance]:
        answers: Sequence[Selection | RoostError]
        try:
            answers = self._reserve(context, [step.request for step in steps])
        except Unavailable:
            raise
        except RoostError as error:
            if behind := set(error.kwargs.get("with_unknown_claims", ())):
                return [replace(each.with_survey(), batch=None) if each.id in behind else each for each in instances]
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

    def _find(self, context: Context, instances: Sequence[Instance], steps: Sequence[Find]) -> list[Instance]:
        if withdrawn := [step.withdraw for step in steps if step.withdraw]:
            self._scheduler.withdraw_claims(context, withdrawn)
        found = self._scheduler.find_instance_claims(context, [instance.id for instance in instances])
        self._scheduler_outage.ended()
        return [step.then(found.get(instance.id, [])) for instance, step in zip(instances, steps, strict=True)]

    def _log(self, context: Context, step: ReadLog) -> str:
        if not self._silence.covers(step.agent, step.where.node):
            with contextlib.suppress(RoostError), self._silence.calling(step.agent):
                return self._agent(step.agent).get_log(context, step.where.claim)
        return ""

    def _survey(self, context: Context, instance: Instance, step: Survey) -> Instance | Wait:
        survey = self._surveyor.survey(context, instance)
        new = step.then(survey)
        # With more than one silent node, or a driver at work, there is no single node to wait for.
        if new != instance or len(survey.silent) != 1 or any(copy.is_busy for copy in survey.copies):
            return new
        [(node, standing)] = self._silence.standings(context, survey.silent).items()
        if standing.place is None or standing.place.fenced:
            return new
        return self._or_wait(instance, new, standing.place.agent, node, standing)

    def _inspect(self, context: Context, lane: Sequence[Work], steps: Sequence[Inspect]) -> list[Instance | Wait]:
        asked = [step.where for work, step in zip(lane, steps, strict=True) if self._may_call(work)]
        try:
            found = self._surveyor.copies(context, steps[0].agent, asked) if asked else []
        except RoostError:
            asked, found = [], []
        answered, copies = {(w.claim, w.node) for w in asked}, {(c.where.claim, c.where.node): c for c in found}
        unanswered = (step.where.node for step in steps if (step.where.claim, step.where.node) not in answered)
        standings = self._silence.standings(context, unanswered)
        results: list[Instance | Wait] = []
        for work, step in zip(lane, steps, strict=True):
            old, node = work.instance, step.where.node
            if (step.where.claim, node) in answered:
                results.append(step.then(copies.get((step.where.claim, node))))
            else:
                new = _unanswered(old, step.agent, node, standings[node].place, step.if_fenced, step.if_fenced)
                results.append(self._or_wait(old, new, step.agent, node, standings[node]))
        return results

    def _send(self, context: Context, lane: Sequence[Work], steps: Sequence[Send]) -> list[Instance | Wait]:
        instances = [work.instance for work in lane]
        to_look_up = [instance.id for instance, step in zip(instances, steps, strict=True) if step.unless]
        found = self._scheduler.find_instance_claims(context, to_look_up) if to_look_up else {}
        results: list[Instance | Wait] = [
            step.unless(found.get(instance.id, [])) if step.unless else instance
            for instance, step in zip(instances, steps, strict=True)
        ]
        due = [index for index, instance in enumerate(instances) if results[index] == instance]
        sent = [index for index in due if self._may_call(lane[index])]
        answers = self._orders(context, steps[0].agent, [(instances[index], steps[index].order) for index in sent])
        acks = dict.fromkeys(due, blocked("the agent is silent")) | dict(zip(sent, answers, strict=True))
        standings = self._silence.standings(context, (steps[i].order.node for i, ack in acks.items() if ack.blocked))
        for index, ack in acks.items():
            old, step = instances[index], steps[index]
            new, node = _after_ack(old, step, ack, standings), step.order.node
            results[index] = self._or_wait(old, new, step.agent, node, standings[node]) if ack.blocked else new
        epochs = {index: ack.epoch for index, ack in acks.items() if _wants_new_epoch(ack)}
        if epochs and (claims := self._claims_once_reported(context, [instances[i].id for i in epochs])) is not None:
            for index, epoch in epochs.items():
                results[index] = _renewed(instances[index], steps[index].order, epoch, claims)
        return results

    def _claims_once_reported(self, context: Context, instances: Sequence[str]) -> dict[str, list[Selection]] | None:
        """None if the ledger cannot tell yet, which must not cost the other instances of a message their answers."""
        with contextlib.suppress(Unavailable):
            return self._scheduler.find_instance_claims(context, instances, cautious=True)
        return None

    def _orders(self, context: Context, agent: str, orders: Sequence[tuple[Instance, Order]]) -> list[Ack]:
        acks: dict[int, Ack] = {}
        unanswered = Ack(Outcome.PENDING)
        for message in messages_of(self.store, orders):
            try:
                with self._silence.calling(agent):
                    answers = self._agent(agent).execute_orders(context, list(message.values()))
            except RoostError as error:
                unanswered = blocked(error.message)
                break
            acks.update(zip(message, answers, strict=True))
        return [acks.get(index, unanswered) for index in range(len(orders))]


def _after_ack(instance: Instance, step: Send, ack: Ack, standings: Mapping[str, NodeStanding]) -> Instance:
    order = step.order
    if _is_ahead(order, ack):
        return instance.with_survey()
    if ack.outcome is not Outcome.PENDING:
        return _ended(step.then(ack), order)
    if not ack.blocked:
        return instance

    def giving_up(then: Callable[[], Instance] | None) -> Callable[[], Instance]:
        return lambda: _ended(then(), order) if then else instance

    if_fenced, if_removed = giving_up(step.if_fenced), giving_up(step.if_removed or step.if_fenced)
    return _unanswered(instance, step.agent, order.node, standings[order.node].place, if_fenced, if_removed)


def _wants_new_epoch(ack: Ack) -> bool:
    return ack.outcome is Outcome.PENDING and not ack.blocked and bool(ack.epoch)


def _renewed(instance: Instance, order: Order, epoch: int, in_ledger: Mapping[str, Sequence[Selection]]) -> Instance:
    """The order's node has registered again, so it may not know that the instance has left it.

    It was off during an evacuation, or has lost its journal. After a restore, only the ledger shows the newer claim.
    """
    if all(instance.knows(where.claim, where.node) for where in in_ledger.get(instance.id, ())):
        return instance.with_epoch(order.claim, epoch)
    return instance.with_survey()


def _is_ahead(order: Order, ack: Ack) -> bool:
    """Whether the answer shows that the node knows more of the instance than the database does (rule 21)."""
    if order.verb is Verb.DROP:
        return ack.ahead
    if ack.outcome is Outcome.REFUSED:
        return order.verb not in (Verb.BUILD, Verb.RECEIVE)  # any other order is for a claim that it once held
    # An agent of the first release does not say `ahead`, but numbers only the failures of its driver.
    return ack.outcome is Outcome.FAILED and not ack.seq


def _ended(instance: Instance, order: Order) -> Instance:
    return instance if order.verb is Verb.DROP else instance.with_last_order(order.claim, order.serial)


def _unanswered(
    instance: Instance,
    agent: str,
    node: str,
    place: Location | None,
    if_fenced: Callable[[], Instance],
    if_removed: Callable[[], Instance],
) -> Instance:
    """The instance after a message that its agent could not act on."""
    if place is None:
        return if_removed()
    if place.agent != agent:
        return instance.with_agent(node, place.agent)
    return if_fenced() if place.fenced else instance
