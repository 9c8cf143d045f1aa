"""Claim rules, each broken on purpose, to show that the simulation can fail."""

from contextlib import suppress

from roost.agent.drivers.base import DriverError
from tests.simulation.machines import FrailDriver, FrailJournal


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


BROKEN = {
    4: DropsTakeSharedDisks,
    8: SilenceCountsAsFenced,
    9: DroppedIdsAreForgotten,
    10: DropsDoNotWaitForTheDriver,
    12: ReportsCountInOrderOfArrival,
    13: ReservationsLapseWithoutEvidence,
}
