"""What a workflow can ask for. Each step carries `then`, which makes the next instance from its answer.

A step that gets no answer is simply taken again, so each is safe to repeat. What `then` returns is stored
before the next step is chosen, which is all that lets a workflow resume after a crash.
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
    """Reserve a claim. Steps with the same `batch` become one request, which gets all or none."""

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
    """What to make of silence from a node that is fenced. By default, go on waiting."""
    if_removed: Callable[[], Instance] | None = None
    """By default, as `if_fenced`."""
    unless: Callable[[Selection | None], Instance] | None = None
    """Gets what the ledger has of the claim. The order goes out only if this changes nothing."""


@dataclass(frozen=True)
class Become:
    """A change that needs nobody's answer. None removes the instance; the instance as it is means wait."""

    instance: Instance | None


Instruction = Select | Find | Send | Become


def order_for(instance: Instance, verb: Verb, where: Selection, **fields: Any) -> Order:
    return Order(
        verb, where.claim, where.node, instance.serial, instance.request_id, where.epoch, where.deadline, **fields
    )
