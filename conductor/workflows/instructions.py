"""The instructions that a workflow gives the runner. Their `then` turns the answer into the instance's next version.

An instruction that gets no answer is run again, so each must be safe to repeat. The result of `then` is stored before
the next instruction is chosen, and that alone lets a workflow resume after a crash.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from roost.common.errors import RoostError
from roost.common.orders import Ack, Order, Verb
from roost.common.requests import Request, Selection
from roost.conductor.state.instance import Instance


@dataclass(frozen=True)
class Select:
    """Reserve a claim. Instructions with the same `batch` become one request, which reserves all or none."""

    request: Request
    batch: str
    then: Callable[[Selection | RoostError], Instance]


@dataclass(frozen=True)
class Find:
    """Ask whether the ledger has a claim."""

    claim: str
    then: Callable[[Selection | None], Instance]


@dataclass(frozen=True)
class Send:
    """Give an order to a node's agent. `then` never sees an answer that is still pending."""

    agent: str
    order: Order
    then: Callable[[Ack], Instance]
    if_fenced: Callable[[], Instance] | None = None
    """Called if the order is blocked and the node is fenced. By default, keep retrying."""
    if_removed: Callable[[], Instance] | None = None
    """Called if the order is blocked and the node has been removed. Defaults to `if_fenced`."""
    unless: Callable[[Selection | None], Instance] | None = None
    """Called first with the ledger's record of the claim. The order is sent only if the instance stays unchanged."""


@dataclass(frozen=True)
class Become:
    """Store a change that needs no RPC. None deletes the instance; an unchanged instance means wait."""

    instance: Instance | None


Instruction = Select | Find | Send | Become


def order_for(instance: Instance, verb: Verb, where: Selection, **fields: Any) -> Order:
    return Order(
        verb, where.claim, where.node, instance.serial, instance.request_id, where.epoch, where.deadline, **fields
    )
