"""The types of the fields in request bodies. They accept nothing that the ledger could not load again."""

import re
import uuid
from collections.abc import Mapping
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from roost.common.errors import InvalidInput, quoted

V = TypeVar("V")

MAX_ITEMS = 1000
"""The most inventories, traits or aggregates of a provider, and the most providers of a consumer."""

Symbol = Annotated[str, Meta(min_length=1, max_length=255)]
"""The name of a resource class or a trait. Whether it exists is checked against the ledger."""

_HEX = re.compile(r"[0-9a-fA-F]{32}")


class Body(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """A JSON object in a request."""


def as_uuid(text: str) -> str | None:
    """The canonical form of a UUID that may be in upper case or lack its dashes; None if it is not a UUID."""
    digits = text.removeprefix("urn:uuid:").strip("{}").replace("-", "")
    return str(uuid.UUID(digits)) if _HEX.fullmatch(digits) else None


def check_uuid(text: str, what: str) -> str:
    if found := as_uuid(text):
        return found
    raise InvalidInput(f"{what} must be a UUID, not {quoted(text)}")


def by_uuid(given: Mapping[str, V], what: str) -> dict[str, V]:
    found = {check_uuid(key, what): value for key, value in given.items()}
    if len(found) < len(given):
        raise InvalidInput(f"{what} is given twice, in different spellings")
    return found


def check_since(body: Body, version: int, *, required: bool = False, **since: int) -> None:
    """Check each field in `since` against its first microversion. Such a field's default must be `UNSET`."""
    for name, first in since.items():
        given = getattr(body, name) is not msgspec.UNSET
        if given and version < first:
            raise InvalidInput(f"the field {name} needs microversion 1.{first}, and the request is in 1.{version}")
        if required and not given and version >= first:
            raise InvalidInput(f"the field {name} is required from microversion 1.{first} on")
