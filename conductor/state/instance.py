"""What the conductor stores about an instance. Each version is written by compare-and-swap."""

from enum import StrEnum

from msgspec import field
from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.guests import Firmware, GuestStatus, Setting
from roost.common.instances import ENDED, InstanceState, Operation, Placing
from roost.common.orders import GuestSpec
from roost.common.requests import Explanation, Group, Miss, Selection
from roost.common.resources import Kind
from roost.common.wire import Value

_NO_STATUS = GuestStatus()
_OUT_OF_MEMORY = "the guest ran out of memory"


class FailedAttempt(Value, frozen=True):
    node: str
    node_name: str
    reason: str


class Attempt(Value, frozen=True):
    """One try at getting a claim. The claim id is stored before it is sent to the scheduler."""

    claim: str
    selection: Selection | None = None
    serial: int = 0
    """The instance's serial when the attempt began."""
    in_line: bool = False
    """The request waits in the scheduler's queue. It is sent again when the scheduler says so."""


class Notice(Value, frozen=True):
    """The warning before an eviction."""

    at: float
    cause: str


class End(Value, frozen=True):
    """An end that the owner chose. It drops the claims as a delete does, and then the instance stays, in `state`."""

    state: InstanceState
    reason: str
    wants_log: bool = False


class DropCause(StrEnum):
    """Why a claim is dropped. `workflows.drop` has what follows from each cause."""

    DELETED = "deleted"
    UNUSED = "unused"
    """An attempt that ended before its guest could exist."""
    ABANDONED = "abandoned"
    """It has no copy that could take its place: a failed build or evacuation, or a claim on a removed node."""
    FAILED = "failed"
    """The destination of a move that was rolled back."""
    MOVED = "moved"
    """The source of a move, whose data is now with `Drop.successor`."""
    EVACUATED = "evacuated"
    RECREATED = "recreated"
    """The source of a move that made the guest again, and copied nothing."""
    REVERTED = "reverted"
    OUTDATED = "outdated"
    """Any other copy that is not the newest."""


class Drop(Value, frozen=True):
    """A recorded order to drop a claim. It stays until the ledger no longer has the claim."""

    selection: Selection
    keep_disks: bool = False
    serial: int = 0
    """Rises whenever the order changes."""
    acknowledged: bool = False
    parked: bool = False
    """The node is fenced, so the order is not sent until the node returns or is removed."""
    of_home: bool = False
    """This was the instance's `home` claim when the instance was deleted."""
    error: str = ""
    """Why the agent's last try failed."""
    cause: DropCause = DropCause.OUTDATED
    after: int | None = None
    """The serial of the claim's last order, as far as the conductor knows."""
    unbuilt: bool = False
    """It is an attempt that, as far as the conductor knows, did not succeed."""
    successor: str = ""
    confirmed: bool = False
    """The agent of the instance's home has confirmed that it has the copy that stays (rule 22)."""
    awaits_home: bool = False
    """It is parked because the home cannot confirm that: its node is fenced, or its guest is missing."""
    may_run: bool = False
    """A survey found its guest running, or could not ask. The home's guest is not started until it is gone."""
    diskless: bool = False
    """A survey found its guest without its disk, so the instance can follow it only if it runs."""


class Phase(StrEnum):
    """How far a move has got. `workflows.move_phases` has the transitions."""

    SELECT = "select"
    RECEIVE = "receive"
    STOP = "stop"
    SEND = "send"
    BUILD = "build"
    VERIFY = "verify"
    REVERT = "revert"
    SEEK_AT_SOURCE = "seek-at-source"
    SEEK_AT_DESTINATION = "seek-at-destination"
    LOST = "lost"
    RESTART = "restart"
    FINISH = "finish"


class MoveState(Value, frozen=True):
    """A resize, migration or evacuation. The source is the instance's home, and the destination its attempt."""

    placing: Placing
    """The request for the destination. While a resize awaits confirm or revert, that of the former claim."""
    kind: Kind
    running: bool
    """Whether the guest should be running when the move ends, on either node."""
    phase: Phase = Phase.SELECT
    in_place: bool = False
    """The next reservation is requested on the instance's current node."""
    may_leave: bool = True
    cannot_stay: Miss | None = None
    """Why the instance's current node refused the new shape."""
    companions: tuple[str, ...] = ()
    address: str = ""
    sent: bool = False
    """The source has acknowledged that it sent the running guest."""
    rounds: int = 0
    """How many times the source and destination of a live migration have been probed for the guest."""
    former: Selection | None = None
    failure: str | None = None
    recreate: bool = False
    """The driver cannot move the guest, so it is made again from its image and config."""
    sources: tuple[str, ...] = ()
    """The nodes that it and its companions leave, if there are several."""
    planned: bool = False
    """It is a move of a plan, which evicts nobody."""


class Following(StrEnum):
    """The next step of an instance that follows its guest. `workflows.follow` has the steps."""

    SURVEY = "survey"
    CLAIM = "claim"
    CLAIM_AND_RESTART = "claim-and-restart"
    RESTART = "restart"


class BuildKey(Value, frozen=True):
    """Tells a build request that is sent again from another with the same request id."""

    name: str
    digest: str


class SharedPart(Value, frozen=True):
    """Names a row of `shared_parts`."""

    key: str
    size: int


class Instance(Value, frozen=True):
    id: str
    name: str
    project: str
    user: str
    request_id: str
    """The request id of the operation in progress, or else of the last one."""
    placing: Placing
    """With the flavor's amounts and extra specs filled in."""
    state: InstanceState
    group: Group | None = None
    version: int = 0
    changed_at: float = 0
    serial: int = 0
    """Rises with each new order and attempt."""
    seed: str = ""
    """Stored by the first release, which derived claim ids from it."""
    last_orders: dict[str, int] = {}
    """The serial of the last order that has ended, for each claim in use."""
    begun_at: float = 0
    """When `operation` began."""
    following: Following | None = None
    """Set while the nodes are known to be ahead of this record. It comes before any operation but a delete."""
    build_key: BuildKey | None = None
    batch: str | None = None
    """Instances with the same batch are reserved all or none. Cleared after the scheduler's first answer."""
    operation: Operation = Operation.CREATE
    failed: bool = False
    move: MoveState | None = None
    attempt: Attempt | None = None
    home: Selection | None = None
    """The claim that the instance's guest currently uses."""
    power: Power = Power.NONE
    power_at: tuple[int, int] = (0, 0)
    """The epoch and sequence number at which the node reported `power`. An older report in the ledger is stale."""
    drops: tuple[Drop, ...] = ()
    failures: tuple[FailedAttempt, ...] = ()
    reason: str | None = None
    explanation: Explanation | None = None
    tombstoned: bool = field(default=False, name="buried")
    """Deleted and hidden from users. The row stays only for the drops of earlier claims on fenced nodes."""
    agents: dict[str, str] = {}
    """The new agent of each node that another agent has taken over since the node was selected."""
    created_at: float | None = None
    config: str = ""
    """The id of its row in `guest_configs`, if it has one."""
    settings: tuple[Setting, ...] = ()
    firmware: Firmware = Firmware.BIOS
    """Fixed when the instance is created, since a disk may boot under no other."""
    status: GuestStatus | None = None
    """Reported with `power`."""
    shared: dict[str, SharedPart] = {}
    """The fields that are stored apart, by path, such as `placing.hints`. Only the store sets it."""
    actor: str | None = None
    """Who asked for `operation`, if that is not the build."""
    error_code: str | None = None
    started_at: float | None = None
    """When it got a guest, from which its time limit runs. The store sets it, and also `held_since`."""
    held_since: float | None = None
    """Since when its home has had its present amounts."""
    exited: bool = False
    """It is a job whose guest has stopped by itself."""
    notice: Notice | None = None
    end: End | None = None
    log: str = ""
    """The end of its last guest's log, once that has gone."""
    immovable: bool = False

    @property
    def in_line(self) -> bool:
        return bool(self.attempt and self.attempt.in_line)

    @property
    def limit_passes_at(self) -> float | None:
        """After a restore, the guest may be from a later start than `started_at`, which its claim shows."""
        if not (self.placing.time_limit and self.home):
            return None
        reserved_at = self.home.decision.terms.since if self.home.decision else 0
        return max(self.started_at or 0, reserved_at) + self.placing.time_limit

    @property
    def ends_at(self) -> float | None:
        return min(filter(None, (self.limit_passes_at, self.notice.at if self.notice else None)), default=None)

    @property
    def shown_state(self) -> InstanceState:
        return InstanceState.STOPPING if self.end else self.state

    @property
    def claim_ids(self) -> set[str]:
        """Every claim that the instance has or may have."""
        return {each.claim for each in (self.attempt, *self.selections) if each}

    @property
    def selections(self) -> list[Selection]:
        """The claims that the instance is known to have."""
        return [*self.in_use, *(drop.selection for drop in self.drops)]

    @property
    def in_use(self) -> list[Selection]:
        """The claims that the instance is known to have, and that are not being dropped."""
        known = (self.home, self.attempt and self.attempt.selection, self.move and self.move.former)
        return [each for each in known if each]

    @property
    def shown_reason(self) -> str | None:
        """What users see: why the operation failed, else why a drop fails, else what happened to the guest."""
        failing = (drop.error for drop in self.drops if drop.error and not self.failed)
        if self.ending.out_of_memory:
            return next(failing, f"{self.reason}; {_OUT_OF_MEMORY}" if self.failed else _OUT_OF_MEMORY)
        if self.notice and not self.failed:
            return next(failing, f"it is about to be preempted: {self.notice.cause}")
        return next(failing, self.reason or (self.end.reason if self.end else None))

    @property
    def addresses(self) -> tuple[str, ...]:
        """A driver reports no status of a guest that has vanished, so the last one is out of date."""
        return self.status.addresses if self.status and self.home and self.power is not Power.MISSING else ()

    @property
    def ending(self) -> GuestStatus:
        """How the guest ended. It is empty unless the guest is stopped, or was when the instance ended."""
        return (self.status if self.power is Power.STOPPED or self.state in ENDED else None) or _NO_STATUS

    def knows(self, claim: str, node: str) -> bool:
        if self.attempt and self.attempt.claim == claim and self.attempt.selection is None:
            return True
        return any((each.claim, each.node) == (claim, node) for each in self.selections)

    def is_contradicted(self, claim: str, node: str, digest: int | None) -> bool:
        """Whether it uses this claim, and has it decided otherwise, as a backup from before another restore may."""
        own = (digest_of(each) for each in self.in_use if (each.claim, each.node) == (claim, node))
        return digest is not None and any(each not in (None, digest) for each in own)

    def with_survey(self) -> "Instance":
        return replace(self, following=Following.SURVEY)

    def with_last_order(self, claim: str, serial: int) -> "Instance":
        orders = self.last_orders | {claim: serial}
        return replace(self, last_orders={w.claim: orders[w.claim] for w in self.in_use if w.claim in orders})

    def agent_of(self, selection: Selection) -> str:
        return self.agents.get(selection.node, selection.agent)

    def with_agent(self, node: str, agent: str) -> "Instance":
        return replace(self, agents=self.agents | {node: agent})

    def with_epoch(self, claim: str, epoch: int) -> "Instance":
        """Record the node's current epoch on a claim that its agent holds, so that later orders carry it."""

        def renewed(where: Selection | None) -> Selection | None:
            return replace(where, epoch=epoch) if where and where.claim == claim else where

        return replace(
            self,
            home=renewed(self.home),
            attempt=self.attempt and replace(self.attempt, selection=renewed(self.attempt.selection)),
            move=self.move and replace(self.move, former=renewed(self.move.former)),
        )

    @property
    def guest(self) -> GuestSpec:
        """The guest to create for the current attempt, without its config, which the runner adds."""
        move = self.move
        placing = move.placing if move else self.placing
        return GuestSpec(
            self.name,
            move.kind if move else placing.kind or Kind.VM,
            placing.image,
            placing.extra_specs,
            stopped=bool(move and not move.running),
            firmware=self.firmware,
        )


def digest_of(where: Selection) -> int | None:
    return where.decision.digest if where.decision else None


def pool_of(where: Selection) -> str:
    return where.decision.pool if where.decision else ""


def share_disks(one: Selection, other: Selection) -> bool:
    return pool_of(one) == pool_of(other) and (bool(pool_of(one)) or one.node == other.node)


def next_drop(instance: Instance) -> Drop | None:
    return next((drop for drop in instance.drops if not drop.parked), None)


def has_work(instance: Instance) -> bool:
    """Whether the instance's workflow has a step to take. A delete has none while it waits for a fenced node."""
    if instance.state is not InstanceState.DELETING:
        if instance.in_line:
            return bool(instance.following or next_drop(instance))
        is_due = instance.exited or (instance.state is InstanceState.PREEMPTED and instance.placing.queue)
        return instance.state.busy or is_due or bool(instance.following or next_drop(instance))
    return bool(instance.attempt or next_drop(instance) or not instance.drops) or awaiting_fence(instance) != instance


def awaiting_fence(instance: Instance) -> Instance:
    """Mark a deleted instance whose drops are all parked. It is tombstoned unless its guest may still exist."""
    homes = [drop.selection for drop in instance.drops if drop.of_home]
    if not (homes or instance.end):
        return replace(instance, tombstoned=True)
    where, what = homes[-1] if homes else instance.drops[-1].selection, "ends" if instance.end else "goes"
    reason = f"{where.node_name} is fenced: the instance {what} when that node returns or is removed"
    return replace(instance, failed=True, reason=reason)
