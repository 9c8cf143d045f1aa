"""What to do about each difference that an audit finds. No advice may destroy a healthy guest."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from roost.common.instances import Difference, InstanceState
from roost.conductor.state.instance import Instance

_FIX = "`roost audit --fix` has the agent report again"
_ADVICE = {
    "agent-unreachable": "start that agent; if its machine is off for good, `roost node fence` says what that costs",
    "unclaimed-reservation": "it lapses by itself within a few report intervals",
    "not-in-journal": _FIX,
    "not-in-ledger": _FIX,
    "ledger-differs": _FIX,
    "guest-unclaimed": _FIX,
    "guest-missing": "bring the guest back on its node; the instance may have another, so look before you delete it",
    "instance-without-claim": "leave it: it follows its guest once every agent has reported",
    "instance-behind": "leave it: it follows its guest once the agents of its claims answer",
    "claim-without-instance": "it stays counted and running; `roost instance adopt CLAIM` makes it an instance again",
    "device-held-back": "undo the change to the host's devices, or migrate the holder; list each address once",
    "cpu-held-back": "restore the host's CPU sets, or migrate the holder",
    "pages-held-back": "restore the host's huge pages, or migrate the holder",
    "device-given-twice": "stop one of the instances, and migrate it",
    "cpu-given-twice": "migrate one of the instances",
}
_GONE = {
    "guest-missing": "no node has a guest of this instance: bring it back, or `roost instance delete`",
    "instance-without-claim": "no node has a guest of this instance: `roost instance delete`",
}
_INCOMPLETE = ("agent-unreachable", "guest-unclaimed")
"""After a difference of one of these kinds, there may be a guest whose instance the audit does not know."""


def with_advice(
    differences: Sequence[Difference], instances: Sequence[Instance], with_guests: Collection[str]
) -> list[Difference]:
    """`with_guests` are the instances of which some driver has a guest. A delete is advised only for the others."""
    lost = (each for each in instances if each.state is InstanceState.ERROR and each.id not in with_guests)
    incomplete = any(difference.kind in _INCOMPLETE for difference in differences)
    gone = set() if incomplete else {instance.home.claim for instance in lost if instance.home}
    return [
        replace(each, advice=(each.claim in gone and _GONE.get(each.kind)) or _ADVICE.get(each.kind, ""))
        for each in differences
    ]
