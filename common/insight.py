"""Answers to queries that reserve nothing: where a shape would go, how many of it fit, and each node's usage."""

from typing import Annotated

from msgspec import Meta

from roost.common.requests import Explanation, Step
from roost.common.sharing.quotas import QuotaRoom
from roost.common.views import NodeState
from roost.common.wire import View

TOP = 5
Top = Annotated[int, Meta(ge=1, le=100)]
"""How many of the best nodes to show."""


class Candidate(View, frozen=True):
    """A node that can take the shape."""

    node: str
    node_name: str
    weight: float
    shares: dict[str, float]
    """What each weigher adds to `weight`. Weighers that score all nodes equally are left out."""
    allocations: dict[str, dict[str, int]]
    """Amounts by the name of the provider."""
    pinned_cpus: list[int]


class Standing(View, frozen=True):
    """The result for one node: its rank, or why it was rejected."""

    node: str
    node_name: str
    reason: str
    """A phrase that follows the node's name, such as "has no agent"."""
    rank: int | None = None
    """Its place by weight among the nodes that pass every rule, from 1; nodes of equal weight share one."""
    candidate: Candidate | None = None


class Victim(View, frozen=True):
    """A preemptible instance that would be evicted."""

    instance: str
    project: str
    node_name: str
    name: str = ""
    """Only a conductor knows it."""


class ServerFacts(View, frozen=True):
    """What Nova has recorded of the server that a forecast is for."""

    id: str
    name: str
    project: str
    flavor: str
    state: str
    host: str | None
    question: str
    """What the forecast is of: `boot`, `unshelve`, `move` or `resize`."""
    fault: str | None
    """Its last fault, with the cause as it was then."""
    fault_at: float | None


class Forecast(View, frozen=True):
    """The result that a request for one instance would get now."""

    fits: bool
    summary: str
    nodes: int
    steps: tuple[Step, ...]
    best: list[Candidate]
    """The node that would be chosen, then the next best. Only admins get any."""
    refusal: Explanation | None
    standing: Standing | None
    ignored: list[str]
    """A note for each part of the request that is ignored because the filter that reads it is disabled."""
    quota: QuotaRoom | None = None
    """None if the project has no limit on what the shape takes."""
    over_quota: bool = False
    """Then `fits` is false, and the other fields say what would happen but for the quota."""
    evictions: int = 0
    """How many preemptible instances would make room for it."""
    victims: list[Victim] = []
    """Those of them that the caller may see."""
    server: ServerFacts | None = None
    cause: str | None = None
    """Under Nova, why it is refused, where that has nothing to do with room."""


class Bottleneck(View, frozen=True):
    what: str
    """A resource class, a class in a pool, a filter's rule, or what fitting ran out of."""
    nodes: int
    """The number of nodes where this is the limit. One node can have two limits that run out together."""


class Headroom(View, frozen=True):
    """How many more of a shape can be placed."""

    fits: int
    exact: bool
    """False if counting stopped at its limit, so that `fits` is a lower bound."""
    runs_out: str | None
    """The bottleneck on the most nodes."""
    bottlenecks: list[Bottleneck]
    refusal: Explanation | None
    """Why not even one fits."""
    quota: QuotaRoom | None = None
    """`fits` counts room alone, so the project may be allowed fewer."""
    fits_by_preempting: int | None = None
    """How many fit if every preemptible instance is evicted. None if there is none, or the request is one itself."""


class Load(View, frozen=True):
    capacity: list[int]
    used: list[int]


class FleetMap(View, frozen=True):
    """Every list has one entry for each node, in the same order."""

    names: list[str]
    zones: list[str | None]
    states: list[NodeState]
    resources: dict[str, Load]
    """By resource class. It includes devices, and leaves out pools."""
