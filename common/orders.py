"""What the conductor tells an agent. An order names a claim, and is safe to send any number of times."""

from enum import StrEnum

from msgspec.structs import force_setattr

from roost.common.claims import Claim, Power
from roost.common.guests import Firmware, GuestConfig, GuestStatus
from roost.common.requests import Properties
from roost.common.resources import Kind
from roost.common.wire import Counter, Name, Seconds, Text, Uuid, Value


class Verb(StrEnum):
    BUILD = "build"
    """Make the claim, then create and start its guest."""
    RECEIVE = "receive"
    """Make the claim, and get ready for a guest or disks from another node. Answers with an address."""
    SEND = "send"
    """Send the guest or its disks to that address."""
    START = "start"
    STOP = "stop"
    DROP = "drop"


class GuestSpec(Value, frozen=True):
    """What to run within a claim."""

    name: Name
    kind: Kind = Kind.VM
    image: Text = ""
    extra_specs: Properties = {}
    stopped: bool = False
    """Create it without starting it."""
    config: GuestConfig = GuestConfig()
    firmware: Firmware = Firmware.BIOS


class Purpose(Value, frozen=True):
    """Why an order was given. The agent keeps that of each claim's last order, for a conductor that has lost it."""

    verb: Verb
    key: Text
    """With `verb`, it tells apart two orders that have one serial, because the database has lost the first."""
    begun_at: float = 0
    """When the order's operation began, on the conductor's wall clock."""
    resume: bool = False
    """The guest is to be running when the operation ends."""
    superseded: bool = False
    """Another claim has taken this one's place."""


class TrashLabel(Value, frozen=True):
    """What the trash shows with a disk."""

    name: Name
    reason: Text


class Order(Value, frozen=True):
    verb: Verb
    claim: Uuid
    node: Uuid
    serial: Counter = 0
    """Increases with each new order for an instance, so that a late order cannot undo a newer one."""
    request_id: Text = ""
    epoch: Counter = 0
    """The reservation's epoch or, once the agent holds the claim, the node's current epoch."""
    deadline: Seconds = 0
    decision: Claim | None = None
    """The claim to make; for `SEND`, the guest's claim on the destination."""
    guest: GuestSpec | None = None
    keep_disks: bool = False
    """The instance's disks outlive this order: a build uses them as they are, and a drop leaves them."""
    live: bool = False
    address: str = ""
    fetched: bool = False
    """The agent fetched this drop after its node was fenced, so it cannot be a delayed order from before the fence."""
    after: int | None = None
    """The serial of the last order for this claim that the conductor knows of. A later one makes the agent `ahead`."""
    unused: bool = False
    """A drop that takes the claim never to have had a guest. If it has had one, the agent is `ahead`."""
    unbuilt: bool = False
    """Likewise, a drop that takes the claim's build not to have succeeded."""
    purpose: Purpose | None = None
    trash: TrashLabel | None = None
    """A drop that does not keep the disks puts them in the trash, in place of erasing them."""
    digest: Counter | None = None
    """`Claim.digest`, as the conductor knows the claim. An agent that holds it otherwise is `ahead`."""


_POWER_AFTER = {Verb.BUILD: Power.RUNNING, Verb.START: Power.RUNNING, Verb.STOP: Power.STOPPED}


def power_after(order: Order, before: Power) -> Power:
    """The state of the guest once the driver has carried the order out."""
    if order.verb is Verb.BUILD and order.guest and order.guest.stopped:
        return Power.STOPPED
    if order.verb is Verb.SEND and order.live:
        return Power.NONE
    return _POWER_AFTER.get(order.verb, before)


class Outcome(StrEnum):
    DONE = "done"
    PENDING = "pending"
    """Not finished yet: send the order again."""
    REFUSED = "refused"
    """The agent does not hold the claim, and never will."""
    FAILED = "failed"
    """The driver failed. The claim is still held."""


class Ack(Value, frozen=True):
    outcome: Outcome
    reason: str = ""
    power: Power = Power.NONE
    address: str = ""
    stale: bool = False
    """The order was refused only because the reservation is too old; the node may accept a new one."""
    epoch: Counter = 0
    """The node's epoch. A pending answer has it only if the order must be resent with this epoch."""
    seq: Counter = 0
    """The sequence number of the cast that reports `power` to the ledger."""
    blocked: bool = False
    """The order is pending because the agent cannot act on it, and not because the driver is at work."""
    ahead: bool = False
    """Nothing was done, because the agent has had orders that the conductor does not know of."""
    status: GuestStatus | None = None

    def __post_init__(self) -> None:
        # Agents of the first release do not send `blocked`. Their pending answers have a reason only when blocked.
        if self.outcome is Outcome.PENDING and self.reason:
            force_setattr(self, "blocked", True)


def blocked(reason: str) -> Ack:
    return Ack(Outcome.PENDING, reason, blocked=True)
