"""Building an instance: reserve, order the agent, and after a failure drop the claim and try elsewhere."""

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.errors import RoostError, Waiting
from roost.common.instances import InstanceState
from roost.common.orders import Ack, Outcome, Verb
from roost.common.requests import Selection
from roost.conductor.state.guest_record import claim_for_guest
from roost.conductor.state.instance import Attempt, DropCause, Instance, next_drop
from roost.conductor.workflows.attempts import (
    FENCED,
    Retries,
    describe_failures,
    explanation_of,
    in_line,
    refusal_text,
    request_of_attempt,
    with_attempt,
    without_attempt,
)
from roost.conductor.workflows.drop import drop_step
from roost.conductor.workflows.instructions import Become, Instruction, Select, Send, order_for
from roost.conductor.workflows.transitions import apply_ack, end_operation, noting_exit

FRESH_S = 1.0
"""A build that is older than this may have come back from a backup, and have a guest already."""
IMAGE_WAIT_S = 3.0
"""How long a new build waits for an agent to report its image, which may have been copied there just now."""


def next_step(instance: Instance, now: float, retries: Retries) -> Instruction:
    if instance.attempt is None:
        if drop := next_drop(instance):
            return drop_step(instance, drop, now)
        if len(instance.failures) >= retries.max_attempts:
            return Become(_failed(instance, f"gave up after {len(instance.failures)} attempts"))
        return Become(with_attempt(instance, retries.new_id()))
    if instance.attempt.selection is None:
        return _select(instance, instance.attempt, now)
    return _build(instance, instance.attempt.selection)


def _select(instance: Instance, attempt: Attempt, now: float) -> Select:
    def answered(answer: Selection | RoostError) -> Instance:
        alone = replace(instance, batch=None)
        if isinstance(answer, Selection):
            return replace(alone, state=InstanceState.BUILDING, attempt=replace(attempt, selection=answer))
        if isinstance(answer, Waiting):
            return in_line(instance, answer.message)
        if answer.kwargs.get("provisional"):
            return instance
        refused = replace(alone, explanation=explanation_of(answer), error_code=answer.code)
        return _failed(refused, refusal_text(instance, answer))

    request = request_of_attempt(instance, instance.placing)
    avoid = (*request.avoid, *(failure.node for failure in instance.failures if failure.node))
    age_s = abs(now - instance.begun_at)
    awaits_image = bool(request.image) and age_s < IMAGE_WAIT_S
    request = replace(request, avoid=avoid, cautious=age_s > FRESH_S, awaits_image=awaits_image)
    if request.queue:
        request = replace(request, waiting_since=instance.begun_at)
    return Select(request, instance.batch or attempt.claim, answered)


def _build(instance: Instance, where: Selection) -> Send:
    def answered(ack: Ack) -> Instance:
        if ack.outcome is Outcome.DONE:
            return noting_exit(end_operation(apply_ack(replace(instance, home=where, attempt=None), ack)))
        if ack.power in (Power.RUNNING, Power.STOPPED):  # a repeated order failed, on a guest that an earlier one made
            return instance.with_survey()
        return lost(ack.reason, stale=ack.stale)

    def lost(reason: str, *, stale: bool = False, parked: bool = False) -> Instance:
        given_up = without_attempt(instance, reason, DropCause.ABANDONED, stale=stale, parked=parked)
        return replace(given_up, state=InstanceState.SCHEDULING)

    order = order_for(
        instance, Verb.BUILD, where, resume=True, decision=claim_for_guest(instance), guest=instance.guest
    )
    return Send(instance.agent_of(where), order, answered, lambda: lost(FENCED, parked=True))


def _failed(instance: Instance, last: str) -> Instance:
    return replace(
        instance, state=InstanceState.ERROR, attempt=None, failed=True, reason=describe_failures(instance, last)
    )
