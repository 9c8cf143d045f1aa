"""Building an instance: reserve, order the agent, and after a failure drop the claim and try elsewhere."""

from msgspec.structs import replace

from roost.common import wire
from roost.common.errors import NoValidHost, RoostError
from roost.common.instances import InstanceState, Placing
from roost.common.names import derive_id
from roost.common.orders import Ack, Order, Outcome, Verb
from roost.common.requests import Explanation, Group, Request, Selection
from roost.conductor.model import Attempt, Failure, Instance
from roost.conductor.workflows.dropping import drop_step, with_drop
from roost.conductor.workflows.steps import Become, Select, Send, Step


def with_attempt(instance: Instance) -> Instance:
    serial = instance.serial + 1
    return replace(instance, serial=serial, attempt=Attempt(derive_id(instance.seed, instance.id, str(serial))))


def request_for(
    placing: Placing,
    group: Group | None,
    project: str,
    user: str,
    instance: str,
    claims: tuple[str, ...] = (),
) -> Request:
    return Request(
        (instance,),
        placing.resources,
        placing.extra_specs,
        group=group,
        zone=placing.zone,
        claims=claims,
        kind=placing.kind,
        project=project,
        user=user,
        flavor=placing.flavor or "",
        image=placing.image,
        image_properties=placing.image_properties,
        hints=placing.hints,
        avoid=placing.avoid,
        force=placing.force,
    )


def next_step(instance: Instance, now: float, max_attempts: int) -> Step:
    if instance.drops:
        return drop_step(instance, instance.drops[0], now)
    if instance.attempt is None:
        if len(instance.failures) >= max_attempts:
            return Become(_failed(instance, f"gave up after {len(instance.failures)} attempts"))
        return Become(with_attempt(instance))
    if instance.attempt.selection is None:
        return _select(instance, instance.attempt)
    return _build(instance, instance.attempt.selection)


def _select(instance: Instance, attempt: Attempt) -> Select:
    def answered(answer: Selection | RoostError) -> Instance:
        alone = replace(instance, batch=None)
        if isinstance(answer, Selection):
            return replace(alone, state=InstanceState.BUILDING, attempt=replace(attempt, selection=answer))
        if isinstance(answer, NoValidHost):
            alone = replace(alone, explanation=wire.parse(answer.explanation, Explanation, "the explanation"))
        return _failed(alone, answer.message)

    request = request_for(
        instance.placing, instance.group, instance.project, instance.user, instance.id, (attempt.claim,)
    )
    avoid = (*request.avoid, *(failure.node for failure in instance.failures if failure.node))
    return Select(replace(request, avoid=avoid), instance.batch or attempt.claim, answered)


def _build(instance: Instance, where: Selection) -> Send:
    def answered(ack: Ack) -> Instance:
        if ack.outcome is Outcome.DONE:
            return replace(
                instance,
                state=InstanceState.ACTIVE,
                home=where,
                attempt=None,
                power=ack.power,
                failures=(),
                reason=None,
            )
        # A reservation that has merely gone stale says nothing against its node.
        return lost(ack.reason, avoid=not ack.stale)

    def lost(reason: str, *, avoid: bool = True) -> Instance:
        failures = (*instance.failures, Failure(where.node if avoid else "", where.node_name, reason))
        return with_drop(replace(instance, state=InstanceState.SCHEDULING, attempt=None, failures=failures), where)

    order = Order(
        Verb.BUILD,
        where.claim,
        where.node,
        instance.serial,
        instance.request_id,
        where.epoch,
        where.deadline,
        where.decision,
        instance.guest,
    )
    return Send(instance.agent_of(where), order, answered, if_removed=lambda: lost("the node was removed"))


def _failed(instance: Instance, last: str) -> Instance:
    reasons = [f"attempt {n} on {each.node_name}: {each.reason}" for n, each in enumerate(instance.failures, 1)]
    return replace(instance, state=InstanceState.ERROR, attempt=None, reason="; ".join([*reasons, last]))
