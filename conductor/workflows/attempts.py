"""Attempts: the claims that a build or a move asks for, one after another, and why each failed."""

from msgspec.structs import replace

from roost.common import wire
from roost.common.errors import NoValidHost, RoostError
from roost.common.instances import Placing
from roost.common.names import derive_id
from roost.common.requests import Explanation, Group, Request
from roost.conductor.state.instance import Attempt, FailedAttempt, Instance
from roost.conductor.workflows.drop import with_drop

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


def without_attempt(instance: Instance, reason: str, *, stale: bool = False, parked: bool = False) -> Instance:
    """Abandon the attempt and drop its claim. If the reservation was only `stale`, its node may be tried again."""
    assert instance.attempt and instance.attempt.selection
    where = instance.attempt.selection
    failures = (*instance.failures, FailedAttempt("" if stale else where.node, where.node_name, reason))
    return with_drop(replace(instance, attempt=None, failures=failures), where, parked=parked)


def describe_failures(instance: Instance, *last: str) -> str:
    """Why each attempt failed."""
    reasons = [f"attempt {n} on {each.node_name}: {each.reason}" for n, each in enumerate(instance.failures, 1)]
    return "; ".join([*reasons, *last])


def explanation_of(error: RoostError) -> Explanation | None:
    return wire.parse(error.explanation, Explanation, "the explanation") if isinstance(error, NoValidHost) else None
