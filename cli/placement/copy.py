"""Copies the source's resource providers and their consumers to the target.

Only what differs is written, so a second run resumes where the first stopped, and copies later changes.
The target's other providers are left alone, unless the source has made one again under the same name.
A refused write is recorded as a problem, and the copy continues.
A copy is first planned, which writes nothing, so that the caller can stop if the target is in use.
"""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from roost.cli.output import as_text
from roost.cli.placement.client import PlacementClient
from roost.cli.placement.marks import CopyMarks, holdings, on_providers
from roost.cli.placement.progress import stage
from roost.cli.placement.read import (
    Content,
    RemoteConsumer,
    RemoteInventory,
    RemoteProvider,
    read_consumer,
    read_content,
    read_usage,
)
from roost.common.chunks import chunks
from roost.common.errors import Conflict, NotFound
from roost.common.wire import MAX_AMOUNT

_BATCH = 100
_ATTEMPTS = 3


class CopyResult(Struct):
    providers: int = 0
    consumers: int = 0
    written: int = 0
    """Consumers that were missing or different on the target."""
    removed: int = 0
    deleted_providers: int = 0
    problems: list[str] = []


class CopyPlan(Struct):
    """The consumers are given by id."""

    providers: int
    consumers: int
    to_add: list[str]
    to_change: list[str]
    to_remove: list[str]
    target_in_use: bool
    """The target's consumers have changed since the last copy, and this copy would undo that."""
    providers_to_delete: dict[str, str]
    """Names by id: the target's providers whose names the source has given to others, and those below them."""
    contested: dict[str, str]
    """Like `providers_to_delete`, but they stay: no copy is known to have left them, so they may be the newer ones."""


class _Generation(Struct):
    generation: int


class PlacementCopy:
    def __init__(
        self, source: PlacementClient, target: PlacementClient, roost: PlacementClient, *, force: bool = False
    ) -> None:
        """Reads both sides. `roost` is one of them. With `force`, no provider is contested."""
        self._source, self._target = source, target
        source.negotiate()
        target.negotiate()
        self._wanted = wanted = read_content(source)
        whole = read_content(target)
        self._marks = CopyMarks(roost)
        self._in_the_way = _in_the_way(whole.providers, wanted.providers)
        self._shared = whole.providers.keys() & wanted.providers.keys()
        """The target's providers that the source has or had, as they were read or have since been written."""
        outdated = _with_descendants(self._in_the_way.keys() - self._shared, whole.providers, wanted.providers)
        # The first allows for other providers on the target, and the second for a source that has lost some.
        known = any(map(self._marks.were_shared, (self._shared | outdated.keys(), whole.providers.keys())))
        self._outdated, self._contested = (outdated, {}) if known or force else ({}, outdated)
        self._shared.update(self._outdated)
        self._present = _part(whole, self._shared)
        self._on_target = dict(whole.consumers)
        """All the target's consumers, as they were read or have since been written."""
        self._as_left = self._marks.match(whole.consumers, self._shared)
        self._result = CopyResult(len(wanted.providers), len(wanted.consumers))

    def plan(self) -> CopyPlan:
        wanted, present = self._wanted.consumers, self._on_target
        add, remove = sorted(wanted.keys() - present.keys()), sorted(self._present.consumers.keys() - wanted.keys())
        change = sorted(
            key for key in wanted.keys() & present.keys() if holdings(wanted[key]) != holdings(present[key])
        )
        # After an earlier copy, a consumer that the target lacks may be one that was deleted there.
        revives = bool(add and self._marks.exist and self._present.providers)
        in_use = not self._as_left and bool(change or remove or revives)
        delete, contested = _names(self._outdated), _names(self._contested)
        return CopyPlan(len(self._wanted.providers), len(wanted), add, change, remove, in_use, delete, contested)

    def run(self) -> CopyResult:
        try:
            self._free_names()
            self._write(self._wanted, _part(self._present, self._shared))
        finally:  # also after an interruption, so that the next run can tell this one's work from anyone else's
            with self._recording_problems("the mark of this copy"):
                # Names are also contested in a copy that goes the wrong way, which must not hinder the right one.
                self._marks.renew(self._on_target, self._shared, None if self._contested else self._shared)
        stage("comparing usages", self._verify, self._wanted.providers.values())
        return self._result

    def _write(self, wanted: Content, present: Content) -> None:
        stage("writing resource classes and traits", self._write_name, sorted(wanted.custom - present.custom))
        for depth, level in enumerate(_levels(wanted.providers), 1):
            title = f"matching providers of level {depth}"
            stage(title, lambda each: self._write_provider(each, present.providers.get(each.uuid)), level)
        self._write_usage(wanted, present)
        for level in reversed(list(_levels(self._outdated))):
            self._result.deleted_providers += sum(stage("deleting outdated providers", self._delete_provider, level))

    def _free_names(self) -> None:
        """Rename what is in the way. An outdated provider can be deleted only after its consumers have moved."""
        holders = [each for key, each in self._in_the_way.items() if key not in self._contested]
        renamed = stage("freeing names", self._set_aside, holders)
        # One that cannot be renamed, such as an agent's, cannot be deleted either. So it keeps its consumers.
        stuck = {each.uuid for each, done in zip(holders, renamed, strict=True) if not done} & self._outdated.keys()
        for key in _with_descendants(stuck, self._outdated, ()):
            del self._outdated[key]
            self._shared.remove(key)

    def _set_aside(self, provider: RemoteProvider) -> bool:
        with self._recording_problems(provider.name):
            self._target.send("PUT", provider.path, {"name": _name_aside(provider)})
            return True
        return False

    def _delete_provider(self, provider: RemoteProvider) -> bool:
        with self._recording_problems(f"the outdated {provider.name}"):
            self._target.send("DELETE", provider.path)
            self._shared.remove(provider.uuid)
            return True
        return False

    @contextlib.contextmanager
    def _recording_problems(self, subject: str) -> Iterator[None]:
        try:
            yield
        except (Conflict, NotFound) as error:
            self._result.problems.append(f"{subject}: {error.message}")

    def _write_name(self, path: str) -> None:
        with self._recording_problems(path.rpartition("/")[2]):
            self._target.send("PUT", path)

    def _write_provider(self, provider: RemoteProvider, old: RemoteProvider | None) -> None:
        place = {"name": provider.name, "parent_provider_uuid": provider.parent_provider_uuid}
        with self._recording_problems(provider.name):
            if old is None:
                self._target.send("POST", "/resource_providers", {"uuid": provider.uuid, **place})
                self._shared.add(provider.uuid)
            else:
                if old.name != provider.name:  # by itself, so that a refused move leaves no provider set aside
                    self._target.send("PUT", provider.path, {"name": provider.name})
                if old.parent_provider_uuid != provider.parent_provider_uuid:
                    self._target.send("PUT", provider.path, place)
            for subresource in ("traits", "aggregates"):
                if getattr(provider, subresource) != getattr(old, subresource, frozenset()):
                    self._write_subresource(provider, subresource, sorted(getattr(provider, subresource)))

    def _write_subresource(self, provider: RemoteProvider, subresource: str, value: object) -> None:
        """Retry on a conflict: the target may be in use, and each allocation increments the provider's generation."""
        for left in reversed(range(_ATTEMPTS)):
            generation = self._target.get(provider.path, _Generation).generation
            with contextlib.suppress(Conflict) if left else contextlib.nullcontext():
                self._target.send(
                    "PUT",
                    f"{provider.path}/{subresource}",
                    {subresource: value, "resource_provider_generation": generation},
                )
                return

    def _write_usage(self, wanted: Content, present: Content) -> None:
        """Widen the inventories to fit both old and new consumers, write the consumers, then set exact inventories."""
        stale = sorted(present.consumers.keys() - wanted.consumers.keys())
        self._result.removed = sum(stage("removing consumers", self._remove_consumer, stale))
        kept = {key: consumer for key, consumer in present.consumers.items() if key in wanted.consumers}
        changed = {key: each for key, each in wanted.consumers.items() if not _is_copy(kept.get(key), each)}
        before = {key: provider.inventories for key, provider in present.providers.items()}
        exact = {key: provider.inventories for key, provider in wanted.providers.items()}
        wide = _widened({key: before.get(key, {}) | exact[key] for key in exact}, kept, changed)

        def write_inventories(title: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
            def write(key: str) -> None:
                with self._recording_problems(wanted.providers[key].name):
                    self._write_subresource(wanted.providers[key], "inventories", new[key])

            stage(title, write, [key for key in new if new[key] != old.get(key, {})])

        write_inventories("writing inventories", before, wide)
        bodies = [
            (key, replace(each, consumer_generation=kept[key].consumer_generation if key in kept else None))
            for key, each in changed.items()
        ]
        batches = [
            batch
            for typed in (True, False)
            for batch in chunks([body for body in bodies if self._is_typed(body[1]) is typed], _BATCH)
        ]
        try:
            # One at a time, because Placement's writers conflict with each other on a shared provider.
            self._result.written = sum(stage("writing batches of consumers", self._write_consumers, batches, 1))
        finally:
            write_inventories("narrowing inventories", wide, exact)

    def _is_typed(self, consumer: RemoteConsumer) -> bool:
        return consumer.consumer_type != "unknown" and self._target.version >= 38

    def _remove_consumer(self, key: str) -> bool:
        with self._recording_problems(f"consumer {key}"):
            self._target.send("DELETE", f"/allocations/{key}")
            del self._on_target[key]
            return True
        return False

    def _write_consumers(self, batch: Sequence[tuple[str, RemoteConsumer]]) -> int:
        """Returns how many were written. If the batch is refused, each is tried alone."""
        with contextlib.suppress(Conflict):
            self._post(dict(batch))
            return len(batch)
        written = 0
        for key, consumer in batch:
            with self._recording_problems(f"consumer {key}"):
                generation = read_consumer(self._target, key).consumer_generation
                self._post({key: replace(consumer, consumer_generation=generation)})
                written += 1
        return written

    def _post(self, consumers: Mapping[str, RemoteConsumer]) -> None:
        """Only microversions before 1.38 can write a consumer that has no type."""
        typed = all(map(self._is_typed, consumers.values()))
        fields = [field for field in RemoteConsumer.__struct_fields__ if typed or field != "consumer_type"]
        body = {key: {field: getattr(each, field) for field in fields} for key, each in consumers.items()}
        self._target.send("POST", "/allocations", body, None if typed else min(self._target.version, 37))
        self._on_target.update(consumers)

    def _verify(self, provider: RemoteProvider) -> None:
        at_source, at_target = read_usage(self._source, provider), read_usage(self._target, provider)
        if at_source != at_target:
            shown = [
                "no such provider" if each is None else as_text(each) or "nothing" for each in (at_source, at_target)
            ]
            self._result.problems.append(
                f"{provider.name}: usage differs: {shown[0]} at {self._source.url}, {shown[1]} at {self._target.url}"
            )


def _levels(providers: Mapping[str, RemoteProvider]) -> Iterator[list[RemoteProvider]]:
    """Those whose parent is not among them, then their children, and so on."""
    parents = {provider.parent_provider_uuid for provider in providers.values()} - providers.keys()
    while level := [provider for provider in providers.values() if provider.parent_provider_uuid in parents]:
        yield level
        parents = {provider.uuid for provider in level}


def _part(content: Content, keys: Collection[str]) -> Content:
    providers = {key: provider for key, provider in content.providers.items() if key in keys}
    return Content(content.custom, providers, on_providers(content.consumers, providers))


def _names(providers: Mapping[str, RemoteProvider]) -> dict[str, str]:
    return {key: provider.name for key, provider in providers.items()}


def _name_aside(provider: RemoteProvider) -> str:
    return f"roost-set-aside-{provider.uuid}"


def _in_the_way(
    present: Mapping[str, RemoteProvider], wanted: Mapping[str, RemoteProvider]
) -> dict[str, RemoteProvider]:
    """Those with a name that the source gives to another, and those that an unfinished copy has left aside."""
    owners = {provider.name: key for key, provider in wanted.items()}
    return {
        key: provider
        for key, provider in present.items()
        if owners.get(provider.name, key) != key or (key not in wanted and provider.name == _name_aside(provider))
    }


def _with_descendants(
    keys: Collection[str], providers: Mapping[str, RemoteProvider], spared: Collection[str]
) -> dict[str, RemoteProvider]:
    """These providers and all below them, apart from the subtrees of those that are `spared`."""
    found: dict[str, RemoteProvider] = {}
    for level in _levels(providers):
        for each in level:
            if each.uuid in keys or (each.parent_provider_uuid in found and each.uuid not in spared):
                found[each.uuid] = each
    return found


def _is_copy(copy: RemoteConsumer | None, original: RemoteConsumer) -> bool:
    if copy is None:
        return False
    kind = copy.consumer_type if original.consumer_type == "unknown" else original.consumer_type
    return copy == replace(original, consumer_generation=copy.consumer_generation, consumer_type=kind)


def _widened(
    inventories: dict[str, dict[str, RemoteInventory]],
    kept: Mapping[str, RemoteConsumer],
    changed: Mapping[str, RemoteConsumer],
) -> dict[str, dict[str, RemoteInventory]]:
    """Inventories that admit every consumer, even on providers that are over capacity or whose unit limits changed."""
    peak: Counter[tuple[str, str]] = Counter()
    for consumer in (*kept.values(), *changed.values()):
        for key, share in consumer.allocations.items():
            peak.update({(key, name): amount for name, amount in share.resources.items()})
    for key, share in (item for consumer in changed.values() for item in consumer.allocations.items()):
        for name, amount in share.resources.items():
            if figures := inventories.get(key, {}).get(name):
                if not figures.min_unit <= amount <= figures.max_unit or amount % figures.step_size:
                    figures = replace(figures, min_unit=1, max_unit=MAX_AMOUNT, step_size=1)
                if (need := peak[key, name]) > (figures.total - figures.reserved) * figures.allocation_ratio:
                    ratio = float(1 + need // MAX_AMOUNT)
                    figures = replace(figures, total=min(need, MAX_AMOUNT), reserved=0, allocation_ratio=ratio)
                inventories[key][name] = figures
    return inventories
