"""What the conductor asks of the scheduler in order to move instances, and to follow their guests."""

from typing import Annotated

from msgspec import Meta

from roost.common.claims import Power
from roost.common.requests import MAX_INSTANCES, Request
from roost.common.wire import Value

Together = Annotated[tuple[Request, ...], Meta(min_length=1, max_length=MAX_INSTANCES)]
"""Requests of one instance each, which get room all or none."""


class Sighting(Value, frozen=True, array_like=True):
    """What the ledger knows of a claim's guest."""

    claim: str
    instance: str
    power: Power
    at: tuple[int, int]
    """The node's epoch and sequence number."""


class Part(Value, frozen=True):
    """Some of the nodes. The digest changes when a guest there stops, vanishes or runs again."""

    index: int
    digest: int
    guests: list[Sighting]
    """Of all but fenced nodes."""
