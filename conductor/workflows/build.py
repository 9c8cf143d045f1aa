"""Building an instance: reserve, order the agent, and after a failure drop the claim and try elsewhere."""

from msgspec.structs import replace

from roost.common import wire
from roost.common.errors import NoValidHost, RoostError
from roost.common.instances import InstanceState, Placing
from roost.common.names import derive_id
from roost.common.orders import Ack, Outcome, Verb
from roost.common.requests import Explanation, Group, Request, Selection
from roost.conductor.model import Attempt, Failure, Instance
from roost.conductor.workflows.dropping import drop_step, next_drop, with_drop
from roost.conductor.workflows.power import at_rest, heard
from roost.conductor.workflows.steps import Become, Select, Send, Step, order_for

FENCED = "the node is fenced"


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
    if instance.attempt is None:
        if drop := next_drop(instance):
            return drop_step(instance, drop, now)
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
        return _failed(replace(alone, explanation=explanation_of(answer)), answer.message)

    request = request_for(
        instance.placing, instance.group, instance.project, instance.user, instance.id, (attempt.claim,)
    )
    avoid = (*request.avoid, *(failure.node for failure in instance.failures if failure.node))
    return Select(replace(request, avoid=avoid), instance.batch or attempt.claim, answered)


def _build(instance: Instance, where: Selection) -> Send:
    def answered(ack: Ack) -> Instance:
        if ack.outcome is Outcome.DONE:
            return at_rest(heard(replace(instance, home=where, attempt=None), ack))
        return lost(ack.reason, stale=ack.stale)

    def lost(reason: str, *, stale: bool = False, parked: bool = False) -> Instance:
        return replace(without_attempt(instance, reason, stale=stale, parked=parked), state=InstanceState.SCHEDULING)

    order = order_for(instance, Verb.BUILD, where, decision=where.decision, guest=instance.guest)
    return Send(instance.agent_of(where), order, answered, lambda: lost(FENCED, parked=True))


def without_attempt(instance: Instance, reason: str, *, stale: bool = False, parked: bool = False) -> Instance:
    """Give up the reserved attempt. A reservation that has merely gone stale says nothing against its node."""
    assert instance.attempt and instance.attempt.selection
    where = instance.attempt.selection
    failures = (*instance.failures, Failure("" if stale else where.node, where.node_name, reason))
    return with_drop(replace(instance, attempt=None, failures=failures), where, parked=parked)


def story(instance: Instance, *last: str) -> str:
    """Why each attempt failed."""
    reasons = [f"attempt {n} on {each.node_name}: {each.reason}" for n, each in enumerate(instance.failures, 1)]
    return "; ".join([*reasons, *last])


def explanation_of(error: RoostError) -> Explanation | None:
    return wire.parse(error.explanation, Explanation, "the explanation") if isinstance(error, NoValidHost) else None


def _failed(instance: Instance, last: str) -> Instance:
    return replace(instance, state=InstanceState.ERROR, attempt=None, failed=True, reason=story(instance, last))
