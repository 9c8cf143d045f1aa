"""What the conductor stores about an instance. Each version is written by compare-and-swap."""

from enum import StrEnum

from msgspec import field
from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.instances import InstanceState, InstanceView, Operation, Placing
from roost.common.orders import GuestSpec
from roost.common.requests import Explanation, Group, Miss, Selection
from roost.common.resources import Kind
from roost.common.wire import Value


class FailedAttempt(Value, frozen=True):
    node: str
    node_name: str
    reason: str


class Attempt(Value, frozen=True):
    """A claim that is wanted. Its id is stored before the scheduler hears of it."""

    claim: str
    selection: Selection | None = None


class Drop(Value, frozen=True):
    """A recorded order to drop a claim. It stays until the ledger no longer has the claim."""

    selection: Selection
    keep_disks: bool = False
    serial: int = 0
    """Rises whenever the order changes."""
    acknowledged: bool = False
    parked: bool = False
    """Its node is fenced, so nothing is sent until that returns or is removed."""
    of_home: bool = False
    """The instance lived in this claim until it was deleted."""
    error: str = ""
    """Why the agent's last try failed."""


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
    """For the destination. While a resize awaits its verdict, that of the former claim."""
    kind: Kind
    running: bool
    """The guest is to run wherever it ends."""
    phase: Phase = Phase.SELECT
    in_place: bool = False
    """The next reservation is asked of the node where it is."""
    may_leave: bool = True
    cannot_stay: Miss | None = None
    """Why its own node refused the new shape."""
    companions: tuple[str, ...] = ()
    address: str = ""
    sent: bool = False
    """The source has said that it handed the running guest over."""
    rounds: int = 0
    """How often both ends of a live migration have been asked for the guest."""
    former: Selection | None = None
    failure: str | None = None


class Instance(Value, frozen=True):
    id: str
    name: str
    project: str
    user: str
    request_id: str
    """Of the operation in hand."""
    placing: Placing
    """With the flavor's amounts and extra specs filled in."""
    state: InstanceState
    group: Group | None = None
    version: int = 0
    changed_at: float = 0
    serial: int = 0
    """Counts its orders and attempts."""
    seed: str = ""
    """Its claims' ids derive from this, so that no later instance of the same id can repeat them."""
    batch: str | None = None
    """Until it has been scheduled once: those that share this get room together or not at all."""
    operation: Operation = Operation.CREATE
    failed: bool = False
    move: MoveState | None = None
    attempt: Attempt | None = None
    home: Selection | None = None
    """The claim in which its guest lives."""
    power: Power = Power.NONE
    power_at: tuple[int, int] = (0, 0)
    """The epoch and sequence number at which its node said so. What the ledger knew before that is stale."""
    drops: tuple[Drop, ...] = ()
    failures: tuple[FailedAttempt, ...] = ()
    reason: str | None = None
    explanation: Explanation | None = None
    tombstoned: bool = field(default=False, name="buried")
    """It is deleted as far as users can tell, and is stored only for what it left on fenced nodes earlier."""
    agents: dict[str, str] = {}
    """The agent of each node that has changed hands since it was selected."""

    @property
    def claim_ids(self) -> set[str]:
        """Every claim that it has or may have."""
        return {each.claim for each in (self.attempt, *self.in_use, *(drop.selection for drop in self.drops)) if each}

    @property
    def in_use(self) -> list[Selection]:
        """The claims that it is known to have, and that are not being dropped."""
        known = (self.home, self.attempt and self.attempt.selection, self.move and self.move.former)
        return [each for each in known if each]

    @property
    def shown_reason(self) -> str | None:
        """Why its operation failed; or else why a drop is failing; or else what befell its guest."""
        failing = (drop.error for drop in self.drops if drop.error and not self.failed)
        return next(failing, self.reason)

    def agent_of(self, selection: Selection) -> str:
        return self.agents.get(selection.node, selection.agent)

    def served_by(self, node: str, agent: str) -> "Instance":
        return replace(self, agents=self.agents | {node: agent})

    def in_epoch(self, claim: str, epoch: int) -> "Instance":
        """The agent holds this claim, and takes orders for it in this epoch."""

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
        """What its attempt is to run."""
        if move := self.move:
            return GuestSpec(self.name, move.kind, move.placing.image, move.placing.extra_specs, not move.running)
        return GuestSpec(self.name, self.placing.kind or Kind.VM, self.placing.image, self.placing.extra_specs)


def pool_of(where: Selection) -> str:
    return where.decision.pool if where.decision else ""


def share_disks(one: Selection, other: Selection) -> bool:
    return pool_of(one) == pool_of(other) and (bool(pool_of(one)) or one.node == other.node)


def view_of(instance: Instance) -> InstanceView:
    placing = instance.placing
    dropping = instance.drops[0].selection if instance.state is InstanceState.DELETING and instance.drops else None
    where = instance.home or (instance.attempt and instance.attempt.selection) or dropping
    claim = where.decision if where else None
    return InstanceView(
        id=instance.id,
        name=instance.name,
        state=instance.state,
        node=where.node_name if where else None,
        resources=claim.resources if claim else placing.resources,
        pinned_cpus=claim.pinned_cpus if claim else [],
        reason=instance.shown_reason,
        explanation=instance.explanation,
        power=instance.power,
        kind=placing.kind,
        image=placing.image,
        flavor=placing.flavor,
        extra_specs=placing.extra_specs,
        group=placing.group,
        zone=placing.zone,
        pool=(claim.pool or None) if claim else None,
        project=instance.project,
        claim=where.claim if where else None,
        node_id=where.node if where else None,
        request_id=instance.request_id,
        operation=instance.operation,
        failed=instance.failed,
    )


def next_drop(instance: Instance) -> Drop | None:
    return next((drop for drop in instance.drops if not drop.parked), None)


def has_work(instance: Instance) -> bool:
    """Whether its workflow has a step to take. A delete has none once it has recorded that it waits for a fence."""
    if instance.state is not InstanceState.DELETING:
        return instance.state.busy or next_drop(instance) is not None
    return bool(instance.attempt or next_drop(instance) or not instance.drops) or awaiting_fence(instance) != instance


def awaiting_fence(instance: Instance) -> Instance:
    """A deleted instance whose remaining drops are all parked. It stays visible only if its guest may still exist."""
    homes = [drop.selection for drop in instance.drops if drop.of_home]
    if not homes:
        return replace(instance, tombstoned=True)
    reason = f"{homes[-1].node_name} is fenced: the instance goes when that node returns or is removed"
    return replace(instance, failed=True, reason=reason)
