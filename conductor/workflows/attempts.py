"""Attempts: the claims that a build or a move asks for, one after another, and why each failed."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from roost.common import wire
from roost.common.claims import PLAIN_TERMS, Terms
from roost.common.errors import NoValidHost, RoostError
from roost.common.instances import InstanceState, Placing
from roost.common.requests import Explanation, Group, Request
from roost.conductor.state.instance import Attempt, DropCause, FailedAttempt, Instance
from roost.conductor.workflows.drop import with_drop

FENCED = "the node is fenced"


class Retries(NamedTuple):
    """What a workflow needs to begin another attempt."""

    max_attempts: int
    new_id: Callable[[], str]


def with_attempt(instance: Instance, claim: str) -> Instance:
    """`claim` must be random (rule 20): an id that derives from the instance would come again after a restore."""
    serial = instance.serial + 1
    return replace(instance, serial=serial, attempt=Attempt(claim, serial=serial))


def request_for(
    placing: Placing,
    group: Group | None,
    project: str,
    user: str,
    instance: str,
    claims: tuple[str, ...] = (),
) -> Request:
    terms = Terms(placing.priority, placing.preemptible, placing.time_limit)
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
        ports=placing.ports,
        terms=PLAIN_TERMS if terms == PLAIN_TERMS else terms,
        queue=placing.queue,
        preempts=not placing.preemptible,
    )


def request_of_attempt(instance: Instance, placing: Placing) -> Request:
    assert instance.attempt
    claims = (instance.attempt.claim,)
    request = request_for(placing, instance.group, instance.project, instance.user, instance.id, claims)
    known = tuple(where.claim for where in instance.selections)
    return replace(request, known_claims=known, settings=instance.settings, firmware=instance.firmware)


def in_line(instance: Instance, reason: str) -> Instance:
    """The scheduler has put the attempt in its queue. A batch stays one."""
    assert instance.attempt
    queued = instance.state is InstanceState.SCHEDULING and instance.placing.queue
    state = InstanceState.WAITING if queued else instance.state
    return replace(instance, state=state, attempt=replace(instance.attempt, in_line=True), reason=reason)


def out_of_line(instance: Instance) -> Instance:
    """The attempt is to be sent again. That collects its reservation, or puts it back in the queue."""
    if not (instance.attempt and instance.in_line):
        return instance
    state = InstanceState.SCHEDULING if instance.state is InstanceState.WAITING else instance.state
    return replace(instance, state=state, attempt=replace(instance.attempt, in_line=False), reason=None)


def without_attempt(
    instance: Instance, reason: str, cause: DropCause, *, stale: bool = False, parked: bool = False
) -> Instance:
    """Abandon the attempt and drop its claim. If the reservation was only `stale`, its node may be tried again."""
    assert instance.attempt and instance.attempt.selection
    where = instance.attempt.selection
    failures = (*instance.failures, FailedAttempt("" if stale else where.node, where.node_name, reason))
    # Its last order may have arrived, though no answer did.
    abandoned = replace(instance.with_last_order(where.claim, instance.serial), attempt=None, failures=failures)
    return with_drop(abandoned, where, cause, parked=parked, unbuilt=True)


def describe_failures(instance: Instance, *last: str) -> str:
    """Why each attempt failed."""
    reasons = [f"attempt {n} on {each.node_name}: {each.reason}" for n, each in enumerate(instance.failures, 1)]
    return "; ".join([*reasons, *last])


def refusal_text(instance: Instance, error: RoostError) -> str:
    """After a failed attempt, its cause is the news. A verdict on room would hide it: its node had room."""
    why, tried = explanation_of(error), {each.node for each in instance.failures} - {""}
    if not (why and tried):
        return error.message
    others = [f"; nearest: {miss.node_name} {miss.reason}" for miss in why.nearest if miss.node not in tried]
    return f"no other node can take it ({why.funnel}){''.join(others[:1])}"


@functools.lru_cache(maxsize=1)  # every member of a batch has the same error
def explanation_of(error: RoostError) -> Explanation | None:
    return wire.parse(error.explanation, Explanation, "the explanation") if isinstance(error, NoValidHost) else None
