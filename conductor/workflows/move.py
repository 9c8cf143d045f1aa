"""What each phase of a resize, a migration or an evacuation does. `move_phases` says which phase follows."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.errors import RoostError, Waiting
from roost.common.instances import OPERATIONS, InstanceState, Operation
from roost.common.orders import Ack, Outcome, Verb
from roost.common.requests import Explanation, Miss, Selection
from roost.conductor.state.guest_record import claim_for_guest
from roost.conductor.state.instance import DropCause, Following, Instance, MoveState, Phase, next_drop, share_disks
from roost.conductor.workflows.attempts import (
    FENCED,
    Retries,
    describe_failures,
    explanation_of,
    in_line,
    refusal_text,
    with_attempt,
    without_attempt,
)
from roost.conductor.workflows.drop import drop_step, with_drop
from roost.conductor.workflows.instructions import Become, Instruction, Select, Send, order_for
from roost.conductor.workflows.move_phases import DONE, FAILED, GAVE_UP, MoveEvent, advance
from roost.conductor.workflows.move_request import request_of
from roost.conductor.workflows.transitions import apply_ack, begin_operation

SEEK_ROUNDS = 6
SEEK_PAUSE_S = 1.0
"""Doubles with each round."""

Failed = Callable[[str, Ack | None], Instance]
"""A failure handler. Takes the reason and the agent's `Ack`, which is None if the node is fenced."""


def begin(instance: Instance, operation: Operation, move: MoveState, request_id: str, claim: str) -> Instance:
    """Begin a move to `claim`. If an earlier live migration lost track of the guest, drop its destination claim."""
    if instance.attempt:
        instance = without_attempt(instance, "", DropCause.FAILED)
    return with_attempt(
        replace(begin_operation(instance, operation, OPERATIONS[operation].state, request_id), move=move), claim
    )


def confirm(instance: Instance, request_id: str) -> Instance:
    assert instance.move and instance.move.former
    confirming = begin_operation(instance, Operation.CONFIRM, InstanceState.MOVING, request_id)
    if instance.operation is Operation.REVERT:
        # Before a restore, that revert may have got as far as to drop the home. A newer order makes that drop fail.
        confirming = replace(confirming, following=confirming.following or Following.CLAIM)
    return with_drop(advance(confirming, MoveEvent.CONFIRMED, former=None), instance.move.former, DropCause.MOVED)


def revert(instance: Instance, request_id: str) -> Instance:
    return advance(begin_operation(instance, Operation.REVERT, InstanceState.MOVING, request_id), MoveEvent.REVERTED)


def seek_again(instance: Instance) -> Instance:
    """Probe the source and destination again: a guest that was lost in a live migration has been reported."""
    return advance(replace(instance, failed=False), MoveEvent.GUEST_SEEN, rounds=0)


def cancel(instance: Instance, reason: str) -> Instance:
    """Cancel an evacuation that has reserved a destination."""
    return advance(without_attempt(instance, reason, DropCause.ABANDONED), GAVE_UP, failure=reason)


def cancel_unreserved(instance: Instance, reason: str) -> Instance:
    """Cancel a move that knows of no destination. If one was reserved all the same, that lapses."""
    return advance(replace(instance, attempt=None), FAILED, failure=reason)


def next_step(instance: Instance, now: float, retries: Retries) -> Instruction:
    move = instance.move
    assert move and instance.home
    waits = move.phase in (Phase.SELECT, Phase.RESTART, Phase.FINISH) and not instance.batch
    if waits and (drop := next_drop(instance)):
        return drop_step(instance, drop, now)
    steps = _Steps(instance, move, instance.home)
    if move.phase is Phase.SELECT:
        return steps.select(retries)
    if move.phase is Phase.SEEK_AT_SOURCE and abs(now - instance.changed_at) < SEEK_PAUSE_S * (2**move.rounds - 1):
        return Become(instance)
    return _STEPS[move.phase](steps)


class _Steps:
    """One method for each phase."""

    def __init__(self, instance: Instance, move: MoveState, source: Selection) -> None:
        self.instance = instance
        self.move = move
        self.source = source
        self.live = instance.operation is Operation.LIVE_MIGRATE
        self.evacuating = instance.operation is Operation.EVACUATE

    @property
    def target(self) -> Selection:
        assert self.instance.attempt and self.instance.attempt.selection
        return self.instance.attempt.selection

    def select(self, retries: Retries) -> Instruction:
        instance, move, attempt = self.instance, self.move, self.instance.attempt
        if attempt is None:
            if len(instance.failures) >= retries.max_attempts:
                why = describe_failures(instance, f"gave up after {len(instance.failures)} attempts")
                return Become(advance(instance, FAILED, failure=why))
            return Become(with_attempt(instance, retries.new_id()))

        def answered(answer: Selection | RoostError) -> Instance:
            alone = replace(instance, batch=None)
            if isinstance(answer, Selection):
                return advance(replace(alone, attempt=replace(attempt, selection=answer)), DONE)
            if isinstance(answer, Waiting):
                return in_line(instance, answer.message)
            why = explanation_of(answer)
            if move.in_place and move.may_leave:
                return advance(alone, MoveEvent.NO_ROOM_IN_PLACE, in_place=False, cannot_stay=_nearest(why))
            failure = describe_failures(
                instance, *_refusal_reasons(refusal_text(instance, answer), why, move.cannot_stay)
            )
            refused = replace(alone, attempt=None, explanation=why, error_code=answer.code)
            return advance(refused, FAILED, failure=failure)

        return Select(request_of(instance), instance.batch or attempt.claim, answered)

    def receive(self) -> Send:
        def done(ack: Ack) -> Instance:
            return advance(self.instance, DONE, address=ack.address)

        fields = {"decision": claim_for_guest(self.instance), "guest": self.instance.guest, "live": self.live}
        return self._order(Verb.RECEIVE, self.target, done, self._try_elsewhere, **fields)

    def stop(self) -> Send:
        event = MoveEvent.NOTHING_TO_SEND if self.move.recreate or share_disks(self.source, self.target) else DONE
        return self._order(Verb.STOP, self.source, lambda _: advance(self.instance, event), self._go_back)

    def send(self) -> Send:
        return self._order(
            Verb.SEND,
            self.source,
            lambda _: advance(self.instance, DONE, sent=self.live),
            self._seek if self.live else self._go_back,
            decision=claim_for_guest(self.instance),
            address=self.move.address,
            live=self.live,
        )

    def build(self) -> Send:
        if self.live:
            return self.seek_at_destination()
        return self._build(self._try_elsewhere if self.evacuating else self._go_back)

    def seek_at_source(self) -> Send:
        """A start order is the probe: it does nothing to a guest that runs, and fails for one that has left."""

        def found(ack: Ack) -> Instance:
            stayed = apply_ack(self.instance, ack)
            return advance(without_attempt(stayed, self.move.failure or "", DropCause.FAILED), DONE)

        return self._order(Verb.START, self.source, found, lambda *_: advance(self.instance, FAILED))

    def seek_at_destination(self) -> Send:
        def failed(reason: str, ack: Ack | None) -> Instance:
            if self.move.sent and ack is None:  # the guest reached a node that is now fenced: evacuate it from there
                return self._arrived(Ack(Outcome.DONE, power=Power.RUNNING), failure=reason)
            failure = self.move.failure or reason
            if self.move.rounds + 1 < SEEK_ROUNDS:
                return advance(self.instance, FAILED, rounds=self.move.rounds + 1, failure=failure)
            ends = f"{self.source.node_name} nor {self.target.node_name}"
            why = f"{self.instance.operation} failed: {failure}; neither {ends} shows the guest"
            return replace(advance(self.instance, GAVE_UP), failed=True, reason=why)

        return self._build(failed)

    def revert(self) -> Send:
        """The new guest is dropped only once a stop order has shown that the former one still exists."""
        instance, former = self.instance, self.move.former
        assert former

        def found(ack: Ack) -> Instance:
            power = Power.RUNNING if self.move.running else Power.STOPPED
            back = replace(apply_ack(instance, ack), home=former, placing=self.move.placing, power=power)
            return with_drop(advance(back, DONE, former=None), self.source, DropCause.REVERTED)

        def failed(reason: str, _: Ack | None) -> Instance:
            return replace(advance(instance, FAILED), failed=True, reason=f"revert failed: {reason}")

        return self._order(Verb.STOP, former, found, failed)

    def restart(self) -> Instruction:
        instance = self.instance
        if not self.move.running:
            return self.finish()

        def failed(reason: str, ack: Ack | None) -> Instance:
            why = "; ".join(filter(None, (self.move.failure, f"the guest could not be started again {reason}")))
            return advance(apply_ack(instance, ack) if ack else instance, FAILED, failure=why)

        return self._order(Verb.START, self.source, lambda ack: advance(apply_ack(instance, ack), DONE), failed)

    def finish(self) -> Become:
        return Become(advance(self.instance, DONE))

    def _build(self, failed: Failed) -> Send:
        keep_disks = not (self.evacuating or self.move.recreate) or share_disks(self.source, self.target)
        fields = {"decision": claim_for_guest(self.instance), "guest": self.instance.guest, "keep_disks": keep_disks}
        return self._order(Verb.BUILD, self.target, self._arrived, failed, live=self.live, **fields)

    def _arrived(self, ack: Ack, failure: str | None = None) -> Instance:
        instance = self.instance
        placing = replace(self.move.placing, force=instance.placing.force)
        moved = replace(apply_ack(instance, ack), home=self.target, attempt=None, placing=placing, failures=())
        if instance.operation is Operation.RESIZE:
            return advance(replace(moved, reason=None), DONE, former=self.source, placing=instance.placing)
        cause = DropCause.RECREATED if self.move.recreate else DropCause.MOVED
        cause = DropCause.EVACUATED if self.evacuating else cause
        return advance(with_drop(moved, self.source, cause), DONE, failure=failure)

    def _try_elsewhere(self, reason: str, ack: Ack | None) -> Instance:
        stale, move = bool(ack and ack.stale), self.move
        cause = DropCause.ABANDONED if self.evacuating else DropCause.UNUSED
        given_up = without_attempt(self.instance, ack.reason if ack else FENCED, cause, stale=stale, parked=ack is None)
        if move.companions or (move.planned and not stale):  # only the whole batch may choose another node
            return advance(given_up, GAVE_UP, failure=reason)
        return advance(given_up, FAILED, in_place=move.in_place and (stale or not move.may_leave))

    def _go_back(self, reason: str, ack: Ack | None) -> Instance:
        building = self.move.phase is Phase.BUILD
        cause = DropCause.FAILED if building else DropCause.UNUSED
        given_up = without_attempt(self.instance, reason, cause, parked=ack is None and building)
        return advance(given_up, FAILED, failure=reason)

    def _seek(self, reason: str, _: Ack | None) -> Instance:
        return advance(self.instance, FAILED, failure=reason)

    def _order(
        self, verb: Verb, where: Selection, done: Callable[[Ack], Instance], failed: Failed, **fields: Any
    ) -> Send:
        def answered(ack: Ack) -> Instance:
            return done(ack) if ack.outcome is Outcome.DONE else failed(f"on {where.node_name}: {ack.reason}", ack)

        order = order_for(self.instance, verb, where, resume=self.move.running, **fields)
        fenced = f"on {where.node_name}: {FENCED}"
        return Send(self.instance.agent_of(where), order, answered, lambda: failed(fenced, None))


_STEPS: dict[Phase, Callable[[_Steps], Instruction]] = {
    Phase.RECEIVE: _Steps.receive,
    Phase.STOP: _Steps.stop,
    Phase.SEND: _Steps.send,
    Phase.BUILD: _Steps.build,
    Phase.REVERT: _Steps.revert,
    Phase.SEEK_AT_SOURCE: _Steps.seek_at_source,
    Phase.SEEK_AT_DESTINATION: _Steps.seek_at_destination,
    Phase.RESTART: _Steps.restart,
    Phase.FINISH: _Steps.finish,
}


def _nearest(why: Explanation | None) -> Miss | None:
    return why.nearest[0] if why and why.nearest else None


def _refusal_reasons(message: str, why: Explanation | None, own: Miss | None) -> list[str]:
    """`own` is why a resize did not fit on the instance's own node. That node is named only once."""
    if own is None:
        return [message]
    if why and (nearest := _nearest(why)) and nearest.node == own.node:
        message = replace(why, nearest=()).summary
    return [message, f"its own node {own.node_name} {own.reason}"]
