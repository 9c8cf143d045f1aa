"""Gives an instance a disk from the trash, while no order touches that instance."""

import threading

from roost.agent.agent import Agent
from roost.common.claims import Claim, ClaimState, Power
from roost.common.errors import Conflict
from roost.common.orders import Outcome, TrashLabel


class DiskRestorer:
    """A task that was accepted before a restore began makes the restore fail. A later one waits for its end."""

    def __init__(self) -> None:
        self._restoring: set[str] = set()
        self._ended = threading.Condition()

    def wait_for(self, instance: str) -> None:
        """Call this before each task."""
        with self._ended:
            self._ended.wait_for(lambda: instance not in self._restoring)

    def restore(self, agent: Agent, entry: str, claim: Claim, serial: int, name: str) -> str | None:
        with self._ended:
            if claim.instance in self._restoring:
                raise Conflict("another disk is being restored to the instance")
            self._restoring.add(claim.instance)
        try:
            label = TrashLabel(name, "a disk from the trash was restored in its place")
            return agent.driver.restore(_idle(agent, claim, serial), entry, label)
        finally:
            with self._ended:
                self._restoring.remove(claim.instance)
                self._ended.notify_all()


def _idle(agent: Agent, claim: Claim, serial: int) -> Claim:
    """The journal's own copy of the claim, if its guest is stopped and nothing is under way."""
    view = agent.journal_view([claim.node], [claim.instance])
    held = next((each for each in view.held if each.claim.id == claim.id), None)
    if held is None or held.state is not ClaimState.CLAIMED or claim.node not in agent.tracker.nodes:
        raise Conflict("the agent does not hold the instance's claim; `roost audit` says more")
    if len(view.held) > 1:
        raise Conflict("the instance has a second claim on its node; if that lasts, `roost audit` says more")
    # A move may have copied the disk already, and would then erase the restored one with its source.
    if view.details[claim.id].serial > serial or view.details[claim.id].outcome is Outcome.PENDING:
        raise Conflict("another operation on the instance has begun: try again when it has ended")
    if view.guests.get(claim.id) is not Power.STOPPED:
        raise Conflict(f"the instance's guest is {view.guests.get(claim.id, Power.MISSING)}, and must be stopped")
    return held.claim
