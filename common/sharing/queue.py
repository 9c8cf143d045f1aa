"""The queue, as users and conductors see it."""

from enum import StrEnum

from roost.common.wire import Value, View


class WaitsFor(StrEnum):
    ROOM = "room"
    QUOTA = "quota"
    PREEMPTION = "preemption"


class QueuePlace(View, frozen=True):
    position: int
    """Among the waiting requests of all projects, from 1."""
    waits_for: WaitsFor
    detail: str
    expected_start: float | None
    """In seconds since 1970, where time limits allow an estimate."""


class QueueEntry(QueuePlace, frozen=True):
    """A request that waits. A batch is one."""

    id: str
    instance: str
    """The id of its first instance."""
    project: str
    user: str
    priority: int
    count: int
    resources: dict[str, int]
    """What each instance takes."""
    time_limit: float | None
    preemptible: bool
    since: float
    held_nodes: int
    """On how many nodes room is held for it."""
    name: str = ""
    """The name of `instance`. Only a conductor knows it."""


class HeldFor(StrEnum):
    QUEUE = "queue"
    PREEMPTION = "preemption"
    PLAN = "plan"


class HoldView(View, frozen=True):
    """Room that is kept from other requests."""

    id: str
    """That of the queue's entry, or of the plan."""
    held_for: HeldFor
    nodes: dict[str, dict[str, int]]
    """Amounts by the node's name. A plan that empties a node names no amounts: it holds the whole node."""
    pools: dict[str, dict[str, int]] = {}
    until: float | None = None
    """When a plan's hold lapses, or when time limits will let the request start."""
    project: str | None = None
    instance: str | None = None
    """The id of the request's first instance."""
    name: str = ""
    """That of `instance`. Only a conductor knows it."""


class EvictionOrder(Value, frozen=True):
    claim: str
    instance: str
    notice_s: float
    cause: str


class QueueNews(Value, frozen=True):
    """What a conductor has to act on. The maps give the instance of each claim that is asked for."""

    ready: dict[str, str] = {}
    """These are to be asked for again: they have been reserved, or cannot wait any longer."""
    preempting: dict[str, str] = {}
    evictions: tuple[EvictionOrder, ...] = ()
    with_quota: tuple[str, ...] = ()
    """The projects that have a quota, and `*` if there is a default."""
