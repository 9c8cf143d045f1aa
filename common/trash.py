"""The trash, as agents and the conductor show it."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from roost.common.wire import Uuid, View

EntryIds = Annotated[Sequence[Uuid], Meta(min_length=1, max_length=1000)]


class TrashEntry(View, frozen=True):
    """One discarded disk. It is on a node or on a pool. Times are in seconds since 1970."""

    id: str
    instance: str
    name: str
    project: str
    node_id: str | None
    pool: str | None
    disk_gb: int
    """The size of the disk as a guest sees it."""
    size_bytes: int
    """The room that it takes."""
    reason: str
    discarded_at: float
    expires_at: float
    path: str
    node: str | None = None
    """The node's name. The conductor fills in this field and the next."""
    reserved: bool = True
    """False on a pool whose inventory no agent writes, where the entry's room can be given out."""


class UnaskedNodes(View, frozen=True):
    """The nodes of an agent that did not say what its trash holds."""

    nodes: list[str]
    reason: str


class TrashListing(View, frozen=True):
    entries: list[TrashEntry]
    unasked: list[UnaskedNodes]


class RestoredDisk(View, frozen=True):
    instance: str
    name: str
    replaced: str | None
    """The new entry that holds the disk which the instance had before, if it had one."""
