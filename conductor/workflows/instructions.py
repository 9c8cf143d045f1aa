"""The instructions that a workflow gives the runner. Their `then` turns the answer into the instance's next version.

An instruction that gets no answer is run again, so each must be safe to repeat. The result of `then` is stored before
the next instruction is chosen, and that alone lets a workflow resume after a crash.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from roost.common.errors import RoostError
from roost.common.orders import Ack, Order, Purpose, Verb
from roost.common.requests import Request, Selection
from roost.conductor.state.instance import Instance, digest_of
from roost.conductor.workflows.copies import Copy, SurveyResult


@dataclass(frozen=True)
class Select:
    """Reserve a claim. Instructions with the same `batch` become one request, which reserves all or none."""

    request: Request
    batch: str
    then: Callable[[Selection | RoostError], Instance]


@dataclass(frozen=True)
class Find:
    """Ask the ledger for the instance's claims."""

    then: Callable[[Sequence[Selection]], Instance]
    withdraw: str = ""
    """A claim that may be waiting in the queue, and is first taken out of it."""


@dataclass(frozen=True)
class ReadLog:
    """Ask an agent for a guest's log, once. `then` gets "" if there is no answer."""

    agent: str
    where: Selection
    then: Callable[[str], Instance]


@dataclass(frozen=True)
class Inspect:
    """Ask an agent what it has of one claim. `then` gets None if it does not hold it, or if its node was removed."""

    agent: str
    where: Selection
    then: Callable[[Copy | None], Instance]
    if_fenced: Callable[[], Instance]


@dataclass(frozen=True)
class Survey:
    """Ask the ledger where the instance has claims, and each of those agents what it has."""

    then: Callable[[SurveyResult], Instance]


@dataclass(frozen=True)
class Send:
    """Give an order to a node's agent. `then` sees no answer that is pending, or shows the agent to be ahead."""

    agent: str
    order: Order
    then: Callable[[Ack], Instance]
    if_fenced: Callable[[], Instance] | None = None
    """Called if the order is blocked and the node is fenced. By default, keep retrying."""
    if_removed: Callable[[], Instance] | None = None
    """Called if the order is blocked and the node has been removed. Defaults to `if_fenced`."""
    unless: Callable[[Sequence[Selection]], Instance] | None = None
    """Called first with the instance's claims in the ledger. The order is sent only if the instance stays unchanged."""


@dataclass(frozen=True)
class Become:
    """Store a change that needs no RPC. None deletes the instance; an unchanged instance means wait."""

    instance: Instance | None


Instruction = Select | Find | ReadLog | Inspect | Survey | Send | Become


def order_for(instance: Instance, verb: Verb, where: Selection, *, resume: bool = False, **fields: Any) -> Order:
    """Any order but a drop. With `resume`, the guest is to be running when the operation ends."""
    key = instance.attempt.claim if instance.attempt else instance.request_id
    return Order(
        verb,
        where.claim,
        where.node,
        instance.serial,
        instance.request_id,
        where.epoch,
        where.deadline,
        after=instance.last_orders.get(where.claim, instance.serial - 1),
        purpose=Purpose(verb, key, instance.begun_at, resume),
        digest=digest_of(where),
        **fields,
    )
