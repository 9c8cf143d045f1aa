"""Tells a target that only copies have written from one that has been in use since.

Placement's protocol does not say who wrote a consumer. So each copy leaves a digest of the target's consumers in Roost,
as the name of a custom trait that no provider has. It serves both directions, and any machine that runs the next copy.
The name ends with a digest of the providers that both sides had, which tells on which side a host was made again.
"""

import hashlib
import json
from collections.abc import Collection, Mapping

from roost.cli.placement.client import PlacementClient
from roost.cli.placement.read import MARK, RemoteConsumer, read_marks


class CopyMarks:
    def __init__(self, roost: PlacementClient) -> None:
        self._roost = roost
        self._found = read_marks(roost)
        self._matching: set[str] = set()

    @property
    def exist(self) -> bool:
        return bool(self._found)

    def match(self, consumers: Mapping[str, RemoteConsumer], providers: Collection[str]) -> bool:
        """Whether a copy left the target with these consumers: on the source's `providers`, or on all.

        The first allows for other work on the target's other providers, and the second for a source that has lost some.
        """
        digests = set(_digests(consumers, providers))
        self._matching = {mark for mark in self._found if digests.intersection(_parts(mark))}
        return bool(self._matching)

    def were_shared(self, providers: Collection[str]) -> bool:
        """Whether exactly these providers were on both sides after a copy."""
        return any(_digest(sorted(providers)) in _parts(mark)[2:] for mark in self._found)

    def renew(
        self, consumers: Mapping[str, RemoteConsumer], providers: Collection[str], shared: Collection[str] | None
    ) -> None:
        """Replaces the marks that matched. Others may be those of another Placement.

        With None for the `shared` providers, what those marks say of them is kept.
        """
        earlier = [part for old in sorted(self._matching) for part in _parts(old)[2:]][:1]
        ending = earlier if shared is None else [_digest(sorted(shared))]
        mark = MARK + "_".join(_digests(consumers, providers) + ending)
        if mark not in self._found:
            self._roost.send("PUT", f"/traits/{mark}")
        for old in sorted(self._matching - {mark}):
            self._roost.send("DELETE", f"/traits/{old}")


def holdings(consumer: RemoteConsumer | None) -> object:
    """What would be lost with a consumer. Generations and types are left out, since a copy does not keep them."""
    if consumer is None:
        return None
    return {key: share.resources for key, share in consumer.allocations.items()}, consumer.project_id, consumer.user_id


def on_providers(consumers: Mapping[str, RemoteConsumer], providers: Collection[str]) -> dict[str, RemoteConsumer]:
    return {key: each for key, each in consumers.items() if any(held in providers for held in each.allocations)}


def _digests(consumers: Mapping[str, RemoteConsumer], providers: Collection[str]) -> list[str]:
    return [
        _digest({key: holdings(each) for key, each in some.items()})
        for some in (on_providers(consumers, providers), consumers)
    ]


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=10).hexdigest().upper()


def _parts(mark: str) -> list[str]:
    return mark.removeprefix(MARK).split("_")
