"""What the conductor stores about an instance. Each version is written by compare-and-swap."""

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.instances import InstanceState, InstanceView, Placing
from roost.common.orders import GuestSpec
from roost.common.requests import Explanation, Group, Selection
from roost.common.resources import Kind
from roost.common.wire import Value


class Failure(Value, frozen=True):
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
    acknowledged: bool = False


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
    attempt: Attempt | None = None
    home: Selection | None = None
    """The claim in which its guest lives."""
    power: Power = Power.NONE
    drops: tuple[Drop, ...] = ()
    failures: tuple[Failure, ...] = ()
    reason: str | None = None
    explanation: Explanation | None = None
    agents: dict[str, str] = {}
    """The agent of each node that has changed hands since it was selected."""

    @property
    def claim_ids(self) -> set[str]:
        """Every claim that it has or may have."""
        return {each.claim for each in (self.home, self.attempt, *(drop.selection for drop in self.drops)) if each}

    def agent_of(self, selection: Selection) -> str:
        return self.agents.get(selection.node, selection.agent)

    def served_by(self, node: str, agent: str) -> "Instance":
        return replace(self, agents=self.agents | {node: agent})

    @property
    def guest(self) -> GuestSpec:
        return GuestSpec(self.name, self.placing.kind or Kind.VM, self.placing.image, self.placing.extra_specs)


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
        reason=instance.reason,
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
    )
