"""Carries out an accepted order, as one call to the driver, and asks for the guest's status afterwards."""

import contextlib
import logging
from typing import NamedTuple

from roost.agent.claims.tracker import Task
from roost.agent.drivers.base import Driver, DriverError, RequestError
from roost.agent.registration.validation import parse_statuses
from roost.common.errors import RoostError
from roost.common.guests import GuestStatus
from roost.common.orders import Ack, Outcome, Verb
from roost.common.plugins import FAULTS

LOG = logging.getLogger(__name__)


class Execution(NamedTuple):
    ack: Ack
    request_at_fault: bool = False


def execute(driver: Driver, task: Task) -> Execution:
    """Any exception from the driver becomes a FAILED `Ack`."""
    try:
        address = _call_driver(driver, task) or ""
    except RoostError as error:
        return Execution(Ack(Outcome.FAILED, error.message), isinstance(error, RequestError))
    except FAULTS as error:
        LOG.exception("the driver failed request=%s", task.order.request_id)
        return Execution(Ack(Outcome.FAILED, f"the driver failed: {type(error).__name__}"))
    return Execution(Ack(Outcome.DONE, address=address, status=_status_after(driver, task)))


def _status_after(driver: Driver, task: Task) -> GuestStatus | None:
    """The order has succeeded whatever happens here. The next poll tries again, and logs a lasting failure."""
    if task.order.verb in (Verb.BUILD, Verb.START, Verb.STOP):
        with contextlib.suppress(*FAULTS):
            return parse_statuses(driver.status_of([task.claim])).get(task.claim.id)
    return None


def _call_driver(driver: Driver, task: Task) -> str | None:
    order, claim = task
    match order.verb:
        case Verb.BUILD if order.guest:
            driver.create(claim, order.guest, keep_disks=order.keep_disks, live=order.live)
        case Verb.RECEIVE if order.guest:
            return driver.receive(claim, order.guest, live=order.live)
        case Verb.SEND if order.decision:
            driver.send(claim, order.decision, order.address, live=order.live)
        case Verb.START:
            driver.start(claim)
        case Verb.STOP:
            driver.stop(claim)
        case Verb.DROP if order.trash and not order.keep_disks:
            driver.discard(claim, order.trash)
        case Verb.DROP:
            driver.destroy(claim, keep_disks=order.keep_disks)
        case _:
            raise DriverError(f"the order to {order.verb} is incomplete")
    return None
