"""The ends that an owner chooses in advance: a job's, a time limit, and preemption (promise 6).

Each keeps the end of the guest's log, and drops the claims and the disks as a delete does. The instance stays.
"""

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.instances import InstanceState, Operation
from roost.common.sharing.durations import duration_text
from roost.conductor.state.instance import End, Instance, Notice
from roost.conductor.workflows import delete
from roost.conductor.workflows.copies import Copy
from roost.conductor.workflows.instructions import Become, Inspect, Instruction, ReadLog
from roost.conductor.workflows.transitions import begin_operation

KEPT_LOG_CHARACTERS = 65_536


def with_clock(instance: Instance, now: float, eviction: Notice | None) -> Instance:
    """Apply the time limit, and the eviction that the ledger orders. One that it has called off takes its notice."""
    if instance.state is InstanceState.DELETING:
        return instance
    if instance.placing.time_limit and (instance.limit_passes_at or now + 1) <= now:
        limit = duration_text(instance.placing.time_limit)
        return _begin(instance, InstanceState.FINISHED, f"its time limit of {limit} has passed")
    if not (eviction and instance.placing.preemptible):
        return replace(instance, notice=None) if instance.notice else instance
    if instance.notice is None:
        return replace(instance, notice=eviction)
    if instance.notice.at <= now:
        return _begin(instance, InstanceState.PREEMPTED, f"it was preempted: {eviction.cause}")
    return instance


def confirm_exit(instance: Instance) -> Inspect:
    """A database that has gone back in time may have lost the owner's order to stop the guest. The agent has not."""
    home, in_doubt = instance.home, replace(instance, exited=False)
    assert home

    def inspected(copy: Copy | None) -> Instance:
        if copy is None or copy.last_order > instance.last_orders.get(home.claim, instance.serial):
            return in_doubt.with_survey()
        if copy.guest is not Power.STOPPED:
            return in_doubt
        code = instance.ending.exit_code
        reason = "its guest has stopped" if code is None else f"its guest has exited with status {code}"
        return _begin(instance, InstanceState.FINISHED, reason)

    return Inspect(instance.agent_of(home), home, inspected, lambda: in_doubt)


def next_step(instance: Instance, end: End, now: float) -> Instruction | None:
    home = next((drop.selection for drop in instance.drops if drop.of_home), None)
    if end.wants_log and home:

        def with_log(text: str) -> Instance:
            return replace(instance, log=text[-KEPT_LOG_CHARACTERS:], end=replace(end, wants_log=False))

        return ReadLog(instance.agent_of(home), home, with_log)
    if instance.attempt or instance.drops:
        return delete.next_step(instance, now)
    status = instance.status if instance.power is Power.STOPPED else None
    gone = replace(instance, power=Power.NONE, power_at=(0, 0), status=status, last_orders={}, agents={})
    return Become(replace(gone, state=end.state, end=None, failed=False, reason=end.reason))


def wait_again(instance: Instance) -> Become:
    again = begin_operation(instance, Operation.CREATE, InstanceState.SCHEDULING, instance.request_id)
    return Become(replace(again, status=None))


def _begin(instance: Instance, state: InstanceState, reason: str) -> Instance:
    end = End(state, reason, wants_log=instance.power in (Power.RUNNING, Power.STOPPED))
    ending = delete.begin(instance, instance.request_id)
    return replace(ending, operation=Operation.END, end=end, config=instance.config, actor=None)
