"""What a driver must do.

A guest belongs to one claim, and the driver stores the whole claim on it, so that an agent without a
journal can rebuild one. Disks belong to the instance, and may pass from one claim's guest to the next.
Every method may block, may be called from several threads for different claims, and must be safe to call
again after it succeeded, failed or was cut short. A driver never touches a guest that is not Roost's.

A move is these calls, where `send` is left out if the disks are on a pool or the node stays the same:

    cold:  receive (destination), stop (source), send (source), create with keep_disks (destination)
    live:  receive (destination), send (source), create with keep_disks and live (destination)

A guest that is recreated has no `send`, and its `create` has no `keep_disks`. A reboot is `stop` and `start`.

A move ends with `destroy` of the old claim, or, to go back, with `destroy` of the new one and `start`.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import ClassVar, NamedTuple

from oslo_config import cfg

from roost.common.claims import Claim
from roost.common.errors import InvalidInput, NotFound, RoostError
from roost.common.guests import GuestStatus
from roost.common.options import Options
from roost.common.orders import GuestSpec, TrashLabel
from roost.common.resources import NodeSpec, Seeds
from roost.common.trash import TrashEntry


class DriverError(RoostError):
    """The message is shown to the instance's owner."""


class RequestError(DriverError):
    """The request is at fault, as with an image that does not exist. The failure does not count against the node."""


SHUTDOWN_TIMEOUT = cfg.IntOpt(
    "shutdown_timeout",
    default=60,
    min=0,
    max=3600,
    help="Seconds that a VM or container gets to shut down by itself, before a stop cuts it off.",
)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library. Call this in `__init__`, so that options can be listed without the library."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InvalidInput(f"the {extra} driver needs its extra: pip install 'roost[{extra}]' ({error})") from None


class Guest(NamedTuple):
    claim: Claim
    running: bool
    awaited: bool = False
    """An incoming guest that does not exist yet: `receive` has prepared for it, and it may arrive at any moment."""


class Driver(ABC):
    """Each node's `facts` declare its kinds and features. Only methods of declared features are called."""

    options: ClassVar[Options] = {}
    shares_nodes: ClassVar[bool] = False
    """Whether several agents may list the same node. Then one serves it, and the others stand by."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        """Check the options. Leave connecting to the first call, so that an outage does not stop start-up."""
        self.conf = conf

    def reload(self, conf: cfg.ConfigOpts) -> None:
        """Apply new options, or raise and keep the old ones."""
        self.conf = conf

    def close(self) -> None:  # noqa: B027
        """Close connections and files. Guests keep running."""

    @abstractmethod
    def nodes(self) -> Sequence[NodeSpec]:
        """The nodes to serve now. Raise if they cannot all be listed: never return a partial list."""

    @abstractmethod
    def guests(self) -> Sequence[Guest]:
        """Every Roost guest on those nodes. Raise if they cannot all be listed."""

    def seeds(self) -> Seeds:
        return Seeds()

    def boot_id(self) -> str:
        """A value that changes when the guests' host reboots, which stops them all. Empty if they have no such host."""
        return ""

    def metrics(self) -> Mapping[str, Mapping[str, float]]:
        """Measured values, by node id and then by name."""
        return {}

    def status_of(self, claims: Sequence[Claim]) -> Mapping[str, GuestStatus]:
        """The status of these claims' guests, by claim id. A guest that is left out keeps its last status.

        It is called for all guests at each poll, and for one guest after it is created, started or stopped.
        """
        return {}

    def log(self, claim: Claim) -> str:
        """The end of the guest's console or output, of at most `MAX_LOG_BYTES`, whether or not the guest runs."""
        raise DriverError("this driver keeps no log of a guest")

    def images_version(self) -> object:
        """A value that changes when an image is added or removed, so that the agent polls at once.

        It is asked for every second, so it must cost no more than a `stat`. None if the driver cannot tell.
        """
        return None

    @abstractmethod
    def create(self, claim: Claim, guest: GuestSpec, *, keep_disks: bool = False, live: bool = False) -> None:
        """Return once the guest runs. With `live` it must have arrived by `send`: never boot a second copy.

        A move sets `guest.stopped` for a guest that is to be defined, but not booted.

        Without `keep_disks` it still erases no disk of the instance, which may be the only copy. One on a pool, or
        one that this claim made, is used as it is. Any other goes to the trash, as does one that a copy replaces.
        """

    @abstractmethod
    def destroy(self, claim: Claim, *, keep_disks: bool = False) -> None:
        """Return only when it is certain that the claim has no guest."""

    def discard(self, claim: Claim, label: TrashLabel) -> None:
        """Like `destroy`, but the owner has not ordered it, so a driver that has a trash puts the disks there."""
        self.destroy(claim)

    def has_disks(self, claim: Claim) -> bool:
        """Whether the disks of this claim's guest are in place. Another copy is dropped only if they are."""
        return True

    def trash_entries(self) -> Sequence[TrashEntry]:
        """Read the trash. Until the next call, `nodes` reports the room of these entries as reserved."""
        return ()

    def restore(self, claim: Claim, entry: str, label: TrashLabel) -> str | None:
        """Make an entry the disk of a stopped guest, and return the new entry of the disk that it had, if any.

        No other method is at work on the instance meanwhile. If this is cut short, each disk is in place or in the
        trash. Raises `NotFound` unless the entry is on the claim's node or pool.
        """
        raise NotFound("this driver has no trash")

    def empty_trash(self, entry: str) -> bool:
        """Erase an entry. False if there is no such entry."""
        return False

    def start(self, claim: Claim) -> None:
        """Like `stop`, does nothing if the guest is already in that power state, and raises if there is no guest."""
        raise DriverError("this driver cannot start a stopped guest")

    def stop(self, claim: Claim) -> None:
        raise DriverError("this driver cannot stop a guest")

    def receive(self, claim: Claim, guest: GuestSpec, *, live: bool = False) -> str:
        """Get ready for a guest or its disks, and return the address that the source's `send` needs."""
        return ""

    def send(self, claim: Claim, arriving: Claim, address: str, *, live: bool = False) -> None:
        """Copy a stopped guest's disks; or with `live`, hand the running guest over to the claim `arriving`.

        If this raises, the guest is still on the source, unchanged. After a successful live migration, no guest is
        left on the source. Raises if `arriving` has been destroyed meanwhile.
        """
        raise DriverError("this driver cannot move a guest")
