"""Claim rules, each broken on purpose, to show that the simulation can fail."""

from contextlib import suppress

from roost.agent.drivers.base import DriverError
from tests.simulation.hardware import FrailDriver
from tests.simulation.machines import FrailJournal


class Rules:
    """Nothing is broken."""

    driver = FrailDriver
    journal = FrailJournal

    def rewrite(self, name, body):
        return body


class DropsTakeSharedDisks(Rules):
    def rewrite(self, name, body):
        if name != "execute_orders":
            return body
        return {"orders": [o | {"keep_disks": False} if o["verb"] == "drop" else o for o in body["orders"]]}


class SilenceCountsAsFenced(Rules):
    def rewrite(self, name, body):
        if name != "answer to locate_nodes":
            return body
        return {node: place | {"fenced": True} for node, place in body.items()}


class DroppedIdsAreForgotten(Rules):
    class journal(FrailJournal):
        def has_refused(self, claim):
            return False


class DropsDoNotWaitForTheDriver(Rules):
    class driver(FrailDriver):
        def destroy(self, claim, *, keep_disks=False):
            with suppress(DriverError):
                super().destroy(claim, keep_disks=keep_disks)


class ReportsCountInOrderOfArrival(Rules):
    def __init__(self):
        self._arrivals = 0

    def rewrite(self, name, body):
        self._arrivals += 1
        if name.startswith("usage_"):
            return {"usages": [usage | {"seq": self._arrivals} for usage in body["usages"]]}
        if name == "update_resource_stats":
            snapshots = [each | {"seq": self._arrivals} for each in body["report"]["snapshots"]]
            return {"report": body["report"] | {"snapshots": snapshots}}
        return body


class ReservationsLapseWithoutEvidence(Rules):
    def rewrite(self, name, body):
        if name != "update_resource_stats":
            return body
        return {"report": body["report"] | {"stamp": 100 * body["report"]["stamp"]}}


class AheadIsAFailure(Rules):
    """As in release 1fad045: an order from a restored database is refused only by its serial, as a failure."""

    def rewrite(self, name, body):
        if name == "execute_orders":
            return {"orders": [_without(order, "after", "unused", "purpose") for order in body["orders"]]}
        if name == "answer to execute_orders":
            return [_without(ack, "ahead") | {"seq": 1} if ack.get("ahead") else ack for ack in body]
        return body


class CopiesAreTakenOnTrust(Rules):
    """As in release 1fad045: nobody looks whether the copy that stays is there."""

    class driver(FrailDriver):
        def has_disks(self, claim):
            return True


class ThereIsNoTrash(Rules):
    """As in release 1fad045: every drop erases."""

    def rewrite(self, name, body):
        if name == "execute_orders":
            return {"orders": [_without(order, "trash") for order in body["orders"]]}
        return [_without(order, "trash") for order in body] if name == "answer to get_drop_orders" else body


class EveryRequestIsAMove(Rules):
    def rewrite(self, name, body):
        if name != "select_destinations" or "move" in body["request"]:
            return body
        return {"request": body["request"] | {"move": {"same_shape": True}}}


class LaterRequestsComeFirst(Rules):
    def __init__(self):
        self._arrivals = 0

    def rewrite(self, name, body):
        if name != "select_destinations":
            return body
        self._arrivals += 1
        terms = body["request"].get("terms", {}) | {"priority": self._arrivals}
        return {"request": body["request"] | {"terms": terms}}


def _without(message, *fields):
    return {key: value for key, value in message.items() if key not in fields}


BROKEN = {
    4: DropsTakeSharedDisks,
    8: SilenceCountsAsFenced,
    9: DroppedIdsAreForgotten,
    10: DropsDoNotWaitForTheDriver,
    12: ReportsCountInOrderOfArrival,
    13: ReservationsLapseWithoutEvidence,
    21: AheadIsAFailure,
    22: CopiesAreTakenOnTrust,
    24: ThereIsNoTrash,
    26: EveryRequestIsAMove,
    28: LaterRequestsComeFirst,
}
