"""Strays: claims of instances that the database does not know, as after a restore. Only an operator acts on them."""

import logging
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context
from roost.common.errors import Conflict, NotFound, quoted
from roost.common.instances import InstanceState, InstanceView
from roost.common.logs import event
from roost.common.orders import Order, Outcome, TrashLabel, Verb
from roost.common.requests import Group, Selection
from roost.conductor.engine.silence import Silence
from roost.conductor.engine.surveyor import Surveyor
from roost.conductor.state.guest_record import GuestRecord, placing_of
from roost.conductor.state.instance import Instance, share_disks
from roost.conductor.state.store import InstanceStore
from roost.conductor.state.view import view_of
from roost.conductor.workflows import follow
from roost.conductor.workflows.copies import Copy, SurveyResult, same_claim

LOG = logging.getLogger(__name__)


class Strays:
    def __init__(
        self,
        store: InstanceStore,
        scheduler: SchedulerClient,
        agent: Callable[[str], AgentClient],
        push: Callable[[Sequence[Instance]], None],
        silence: Silence,
    ) -> None:
        self._store = store
        self._scheduler = scheduler
        self._agent = agent
        self._surveyor = Surveyor(scheduler, agent, silence)
        self._push = push

    def adopt_instance(self, context: Context, claim: str, name: str | None = None) -> InstanceView:
        where, stray = self._find(context, claim)
        for owner in self._store.get([stray.id]):
            if owner.request_id == stray.request_id:
                return view_of(owner)
            raise _owned(owner)
        survey = self._surveyor.survey(context, stray)
        adopted = follow.adopted(stray, survey, lambda copy: self._record(context, copy), name)
        if adopted is None:
            raise Conflict(f"cannot adopt the claim: {_why_not(where, survey)}")
        if self._store.named([adopted.name], adopted.project):
            raise Conflict(f"its project has another instance named {quoted(adopted.name)}: give this one a new name")
        stored = self._store.add([replace(adopted, actor=context.user_id or "")])
        self._push(stored)
        return view_of(stored[0])

    def destroy_stray(self, context: Context, claim: str) -> None:
        """The operator is not the guest's owner, so its disks go to the trash."""
        where, stray = self._find(context, claim)
        for owner in self._store.get([stray.id]):
            if owner.knows(where.claim, where.node):
                raise Conflict(f"the claim belongs to the instance {quoted(owner.name)}: delete that instead")
            raise _owned(owner)
        survey = self._surveyor.survey(context, stray)
        if where.node in survey.silent:
            raise Conflict(f"cannot destroy it yet: the agent of {where.node_name} does not answer")
        others = [each for each in (*(c.where for c in survey.copies), *survey.others) if not same_claim(where, each)]
        names = [copy.record.name for copy in survey.copies if copy.record]
        event(
            LOG, "destroying a stray", request=stray.request_id, claim=claim, node=where.node_name, by=context.user_id
        )
        order = Order(
            Verb.DROP,
            where.claim,
            where.node,
            request_id=stray.request_id,
            deadline=where.deadline,
            keep_disks=any(share_disks(where, other) for other in others),
            trash=TrashLabel(names[0] if names else stray.id, "no instance had its claim"),
        )
        [ack] = self._agent(where.agent).execute_orders(context, [order])
        if ack.blocked or ack.outcome in (Outcome.FAILED, Outcome.REFUSED):
            raise Conflict(f"cannot destroy it yet: {ack.reason}")

    def _find(self, context: Context, claim: str) -> tuple[Selection, Instance]:
        """The claim, and as much of its instance as the ledger shows."""
        where = self._scheduler.find_selections(context, [claim]).get(claim)
        if where is None or (found := where.decision) is None:
            raise NotFound(f"the ledger has no claim {claim}; `roost audit` lists those that no instance has")
        request_id, state = context.request_id or "", InstanceState.ERROR
        return where, Instance(found.instance, "", found.project, found.user, request_id, placing_of(found), state)

    def _record(self, context: Context, copy: Copy) -> GuestRecord:
        claim = copy.held.claim
        if copy.record:
            return copy.record
        group = self._group(context, claim.group) if claim.group else None
        return GuestRecord(f"adopted-{claim.instance[:8]}", placing_of(claim), group)

    def _group(self, context: Context, key: str) -> Group | None:
        try:
            return self._scheduler.get_group(context, key)
        except NotFound:
            return None


def _owned(owner: Instance) -> Conflict:
    what = "is being deleted" if owner.state is InstanceState.DELETING else "follows its guest by itself"
    return Conflict(f"the claim belongs to the instance {quoted(owner.name)}, which {what}")


def _why_not(where: Selection, survey: SurveyResult) -> str:
    if survey.silent:
        name = next(each.node_name for each in survey.others if each.node in survey.silent)
        return f"the agent of {name} does not answer"
    if any(copy.is_busy for copy in survey.copies):
        return "an agent is still at work on its guest; try again"
    return f"it has no guest with a disk on {where.node_name}; `roost audit --destroy` frees it"
