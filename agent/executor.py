"""Carries out an accepted order, as one call to the driver."""

import logging

from roost.agent.claims.tracker import Task
from roost.agent.drivers.base import Driver, DriverError
from roost.common.errors import RoostError
from roost.common.orders import Ack, Outcome, Verb
from roost.common.plugins import FAULTS

LOG = logging.getLogger(__name__)


def execute(driver: Driver, task: Task) -> Ack:
    """Any exception from the driver becomes a FAILED `Ack`."""
    try:
        return Ack(Outcome.DONE, address=_call_driver(driver, task) or "")
    except RoostError as error:
        return Ack(Outcome.FAILED, error.message)
    except FAULTS as error:
        LOG.exception("the driver failed request=%s", task.order.request_id)
        return Ack(Outcome.FAILED, f"the driver failed: {type(error).__name__}")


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
