"""Resizing, migrating and evacuating: a second claim is made, the guest passes to it, and one of the two is dropped.

    resize     select, receive, stop, send, build, verify, then finish (confirm) or revert, restart, finish
    migrate    select, receive, stop, send, build, finish
    live       select, receive, send, build, finish
    evacuate   select, build

A cold move leaves out `send` when both claims use the same disks. Until the guest has been disturbed, a failure
leads back to `select`, for another node. After that it leads to `restart`, which starts the source only once the
destination is gone or fenced, so that two copies never run. A live migration that fails may have handed the guest
over all the same, so it seeks the guest at both ends, and drops neither claim until one end has shown it.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.errors import RoostError
from roost.common.instances import InstanceState, Operation
from roost.common.orders import Ack, Outcome, Verb
from roost.common.requests import Selection
from roost.conductor.state.instance import Instance, MoveState, Phase, share_disks
from roost.conductor.workflows.attempts import FENCED, describe_failures, explanation_of, with_attempt, without_attempt
from roost.conductor.workflows.drop import drop_step, next_drop, with_drop
from roost.conductor.workflows.instructions import Become, Instruction, Select, Send, order_for
from roost.conductor.workflows.move_request import request_of
from roost.conductor.workflows.transitions import apply_ack, begin_operation, end_operation

SEEK_ROUNDS = 6
SEEK_PAUSE_S = 1.0
"""Doubles with each round."""

Failed = Callable[[str, Ack | None], Instance]
"""Gets the reason, and the agent's answer, or None if its node is fenced."""


def begin(instance: Instance, operation: Operation, move: MoveState, request_id: str) -> Instance:
    """An earlier migration that lost its guest is given up."""
    if instance.attempt:
        instance = without_attempt(instance, "")
    return with_attempt(replace(begin_operation(instance, operation, InstanceState.MOVING, request_id), move=move))


def confirm(instance: Instance, request_id: str) -> Instance:
    assert instance.move and instance.move.former
    confirming = _enter(
        begin_operation(instance, Operation.CONFIRM, InstanceState.MOVING, request_id), Phase.FINISH, former=None
    )
    return with_drop(confirming, instance.move.former)


def revert(instance: Instance, request_id: str) -> Instance:
    return _enter(begin_operation(instance, Operation.REVERT, InstanceState.MOVING, request_id), Phase.REVERT)


def seek_again(instance: Instance) -> Instance:
    """For a guest that was lost between two nodes, and has been seen."""
    return _enter(replace(instance, state=InstanceState.MOVING, failed=False), Phase.SEEK_AT_SOURCE, rounds=0)


def call_off(instance: Instance, reason: str) -> Instance:
    """End an evacuation that has reserved a destination."""
    return _enter(without_attempt(instance, reason), Phase.FINISH, failure=reason)


def next_step(instance: Instance, now: float, max_attempts: int) -> Instruction:
    move = instance.move
    assert move and instance.home
    waits = move.phase in (Phase.SELECT, Phase.RESTART, Phase.FINISH) and not instance.batch
    if waits and (drop := next_drop(instance)):
        return drop_step(instance, drop, now)
    steps = _Steps(instance, move, instance.home)
    if move.phase is Phase.SELECT:
        return steps.select(max_attempts)
    if move.phase is Phase.SEEK_AT_SOURCE and abs(now - instance.changed_at) < SEEK_PAUSE_S * (2**move.rounds - 1):
        return Become(instance)
    return _STEPS[move.phase](steps)


def _enter(instance: Instance, phase: Phase, **changes: Any) -> Instance:
    assert instance.move
    return replace(instance, serial=instance.serial + 1, move=replace(instance.move, phase=phase, **changes))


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

    def select(self, max_attempts: int) -> Instruction:
        instance, move, attempt = self.instance, self.move, self.instance.attempt
        if attempt is None:
            if len(instance.failures) >= max_attempts:
                return Become(
                    end_operation(
                        instance, describe_failures(instance, f"gave up after {len(instance.failures)} attempts")
                    )
                )
            return Become(with_attempt(instance))

        def answered(answer: Selection | RoostError) -> Instance:
            alone = replace(instance, batch=None)
            if isinstance(answer, Selection):
                reserved = replace(alone, attempt=replace(attempt, selection=answer))
                return _enter(reserved, Phase.BUILD if self.evacuating else Phase.RECEIVE)
            why = explanation_of(answer)
            nearest = why.nearest[0] if why and why.nearest else None
            if move.in_place and move.may_leave:
                return _enter(alone, Phase.SELECT, in_place=False, cannot_stay=nearest)
            reasons, own = [answer.message], move.cannot_stay
            if own and not (nearest and nearest.node == own.node and own.reason in nearest.reason):
                reasons.append(f"its own node {own.node_name} {own.reason}")
            return end_operation(replace(alone, attempt=None, explanation=why), describe_failures(instance, *reasons))

        return Select(request_of(instance), instance.batch or attempt.claim, answered)

    def receive(self) -> Send:
        def done(ack: Ack) -> Instance:
            return _enter(self.instance, Phase.SEND if self.live else Phase.STOP, address=ack.address)

        fields = {"decision": self.target.decision, "guest": self.instance.guest, "live": self.live}
        return self._order(Verb.RECEIVE, self.target, done, self._try_elsewhere, **fields)

    def stop(self) -> Send:
        following = Phase.BUILD if share_disks(self.source, self.target) else Phase.SEND
        return self._order(Verb.STOP, self.source, lambda _: _enter(self.instance, following), self._go_back)

    def send(self) -> Send:
        return self._order(
            Verb.SEND,
            self.source,
            lambda _: _enter(self.instance, Phase.BUILD, sent=self.live),
            self._seek if self.live else self._go_back,
            decision=self.target.decision,
            address=self.move.address,
            live=self.live,
        )

    def build(self) -> Send:
        if self.live:
            return self.seek_at_destination()
        return self._build(self._try_elsewhere if self.evacuating else self._go_back)

    def seek_at_source(self) -> Send:
        """Starting a guest that runs changes nothing, and starting one that has left fails."""

        def found(ack: Ack) -> Instance:
            return _enter(without_attempt(apply_ack(self.instance, ack), self.move.failure or ""), Phase.FINISH)

        return self._order(Verb.START, self.source, found, lambda *_: _enter(self.instance, Phase.SEEK_AT_DESTINATION))

    def seek_at_destination(self) -> Send:
        def failed(reason: str, ack: Ack | None) -> Instance:
            if self.move.sent and ack is None:
                return self._arrived(Ack(Outcome.DONE, power=Power.RUNNING), failure=reason)  # to be evacuated
            failure = self.move.failure or reason
            if self.move.rounds + 1 < SEEK_ROUNDS:
                return _enter(self.instance, Phase.SEEK_AT_SOURCE, rounds=self.move.rounds + 1, failure=failure)
            ends = f"{self.source.node_name} nor {self.target.node_name}"
            why = f"{self.instance.operation} failed: {failure}; neither {ends} shows the guest"
            return replace(_enter(self.instance, Phase.LOST), state=InstanceState.ERROR, failed=True, reason=why)

        return self._build(failed)

    def revert(self) -> Send:
        """The new guest goes only once the former one is known to be there."""
        instance, former = self.instance, self.move.former
        assert former

        def there(ack: Ack) -> Instance:
            power = Power.RUNNING if self.move.running else Power.STOPPED
            back = replace(apply_ack(instance, ack), home=former, placing=self.move.placing, power=power)
            return with_drop(_enter(back, Phase.RESTART, former=None), self.source)

        def failed(reason: str, _: Ack | None) -> Instance:
            why = f"revert failed: {reason}"
            return replace(_enter(instance, Phase.VERIFY), state=InstanceState.VERIFY, failed=True, reason=why)

        return self._order(Verb.STOP, former, there, failed)

    def restart(self) -> Instruction:
        instance, failure = self.instance, self.move.failure
        if not self.move.running:
            return self.finish()

        def failed(reason: str, ack: Ack | None) -> Instance:
            why = "; ".join(filter(None, (failure, f"the guest could not be started again {reason}")))
            return end_operation(apply_ack(instance, ack) if ack else instance, why)

        return self._order(
            Verb.START, self.source, lambda ack: end_operation(apply_ack(instance, ack), failure), failed
        )

    def finish(self) -> Become:
        return Become(end_operation(self.instance, self.move.failure))

    def _build(self, failed: Failed) -> Send:
        keep_disks = not self.evacuating or share_disks(self.source, self.target)
        fields = {"decision": self.target.decision, "guest": self.instance.guest, "keep_disks": keep_disks}
        return self._order(Verb.BUILD, self.target, self._arrived, failed, live=self.live, **fields)

    def _arrived(self, ack: Ack, failure: str | None = None) -> Instance:
        instance = self.instance
        placing = replace(self.move.placing, force=instance.placing.force)
        moved = replace(apply_ack(instance, ack), home=self.target, attempt=None, placing=placing, failures=())
        if instance.operation is Operation.RESIZE:
            verifying = _enter(moved, Phase.VERIFY, former=self.source, placing=instance.placing)
            return replace(verifying, state=InstanceState.VERIFY, reason=None)
        moved = with_drop(moved, self.source)
        return end_operation(moved) if self.evacuating else _enter(moved, Phase.FINISH, failure=failure)

    def _try_elsewhere(self, reason: str, ack: Ack | None) -> Instance:
        stale, move = bool(ack and ack.stale), self.move
        given_up = without_attempt(self.instance, ack.reason if ack else FENCED, stale=stale, parked=ack is None)
        if move.companions:
            return _enter(given_up, Phase.FINISH, failure=reason)  # only the whole group may choose another node
        return _enter(given_up, Phase.SELECT, in_place=move.in_place and (stale or not move.may_leave))

    def _go_back(self, reason: str, ack: Ack | None) -> Instance:
        parked = ack is None and self.move.phase is Phase.BUILD
        return _enter(without_attempt(self.instance, reason, parked=parked), Phase.RESTART, failure=reason)

    def _seek(self, reason: str, _: Ack | None) -> Instance:
        return _enter(self.instance, Phase.SEEK_AT_SOURCE, failure=reason)

    def _order(
        self, verb: Verb, where: Selection, done: Callable[[Ack], Instance], failed: Failed, **fields: Any
    ) -> Send:
        def answered(ack: Ack) -> Instance:
            return done(ack) if ack.outcome is Outcome.DONE else failed(f"on {where.node_name}: {ack.reason}", ack)

        order = order_for(self.instance, verb, where, **fields)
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
