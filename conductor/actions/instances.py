"""Creating, listing and deleting instances, for RPC and HTTP. A request is stored before it is acknowledged."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from roost.common.clients import PAGE, SchedulerClient
from roost.common.context import Context, Role
from roost.common.errors import Busy, Conflict, Forbidden, InvalidInput, NotFound, TooLarge, quoted
from roost.common.guests import GuestConfig
from roost.common.instances import Build, Flavor, InstancePlace, InstanceState, InstanceView, Operation, Placing
from roost.common.names import MEMORY_MB, PCPU, VCPU, derive_id, random_id
from roost.common.requests import MAX_KEYS, Group
from roost.common.resources import Kind
from roost.common.shape import parse_shape
from roost.common.shape.firmware import check_firmware, firmware_of
from roost.common.wire import UUID_PATTERN
from roost.conductor.actions.gate import Gate
from roost.conductor.actions.guest_settings import check_config, check_ports, kind_of, settings_of
from roost.conductor.actions.projects import Projects
from roost.conductor.state.flavors import FlavorStore
from roost.conductor.state.instance import BuildKey, Instance
from roost.conductor.state.node_states import NodeStateCache
from roost.conductor.state.shared_parts import SHOWN
from roost.conductor.state.store import InstanceStore
from roost.conductor.state.view import place_of
from roost.conductor.workflows import delete
from roost.conductor.workflows.attempts import with_attempt

SWAP_ATTEMPTS = 20
MAX_RPC_ANSWER_BYTES = 64 * 1024 * 1024
"""An RPC answer is one message, held whole. Over HTTP an answer is streamed, and has no limit."""
LARGE_BATCH = 250
"""Storing a batch keeps the processor busy, so a project's batches of this size are stored one at a time."""


class Filters(NamedTuple):
    project: str | None = None
    node: str | None = None
    state: InstanceState | None = None


_ALL = Filters()


class Instances:
    """`push` hands the engine each instance that has new work."""

    def __init__(
        self,
        store: InstanceStore,
        flavors: FlavorStore,
        scheduler: SchedulerClient,
        push: Callable[[Sequence[Instance]], None],
        node_states: NodeStateCache,
        projects: Projects,
        new_id: Callable[[], str] = random_id,
    ) -> None:
        self._store = store
        self._flavors = flavors
        self._scheduler = scheduler
        self._push = push
        self.new_id = new_id
        self.node_states = node_states
        self._projects = projects
        self._large_batches = Gate(running=1)

    def build_instances(self, context: Context, request: Build) -> list[InstanceView]:
        return list(self.build(context, request, MAX_RPC_ANSWER_BYTES))

    def build(self, context: Context, request: Build, max_answer_bytes: float = math.inf) -> Iterator[InstanceView]:
        context = context.acting_in(request.project)
        with self._large_batches.turn(context.project) if request.count >= LARGE_BATCH else nullcontext():
            return map(self.node_states.view_of, self._build(context, request, max_answer_bytes))

    def _build(self, context: Context, request: Build, max_answer_bytes: float) -> list[Instance]:
        config = request.config if request.config.settings else None
        if config:
            check_config(config)
        placing, group = self.resolve(context, request)
        check_firmware(placing.extra_specs, placing.image_properties)
        _check_answer(
            request.count * len(msgspec.json.encode((placing.resources, placing.extra_specs))), max_answer_bytes
        )
        names = [f"{request.name}-{n}" for n in range(1, request.count + 1)] if request.count > 1 else [request.name]
        if len(names[-1]) > 255:
            raise InvalidInput("with its number, the name is over 255 characters")
        request_id, key = context.request_id or "", _key_of(request)

        def id_of(name: str) -> str:
            return derive_id("instance", context.project, request_id, name)

        first = Instance(
            "",
            "",
            context.project,
            context.user_id or "",
            request_id,
            placing,
            InstanceState.SCHEDULING,
            group,
            batch=self.new_id() if request.count > 1 else None,
            build_key=key,
            config=self.new_id() if config else "",
            settings=settings_of(request),
            firmware=firmware_of(placing.extra_specs, placing.image_properties),
            immovable=request.immovable,
        )
        instances = [with_attempt(replace(first, id=id_of(name), name=name), self.new_id()) for name in names]
        # One instance and several are named differently, so their ids would not clash.
        others = self._store.get([id_of(request.name if request.count > 1 else f"{request.name}-1")])
        stored = [each for each in others if each.build_key and each.build_key.name == key.name]
        if not stored:
            self._projects.check_quota(context, instances)
            stored = self._store.add(instances, config)
        if not all(_is_repeat(each, key, placing) for each in stored):
            raise Conflict(f"the request id {request_id} was used for another build of {quoted(request.name)}")
        self._push(stored)
        order = {name: index for index, name in enumerate(names)}
        return sorted(stored, key=lambda each: order[each.name])

    def get_instances(
        self,
        context: Context,
        instances: Sequence[str] | None = None,
        marker: str = "",
        limit: int = PAGE,
        project: str | None = None,
        node: str | None = None,
        state: InstanceState | None = None,
    ) -> list[InstanceView]:
        outlines = self._listed(context, instances, marker, limit, Filters(project, node, state))
        sizes = (part.size for each in outlines for path, part in each.shared.items() if path in SHOWN)
        _check_answer(sum(sizes), MAX_RPC_ANSWER_BYTES)
        return list(self._views(context, outlines))

    def each_instance(
        self,
        context: Context,
        instances: Sequence[str] | None = None,
        marker: str = "",
        limit: int = PAGE,
        filters: Filters = _ALL,
    ) -> Iterator[InstanceView]:
        """As `get_instances`, but it holds only a few large instances at a time."""
        return self._views(context, self._listed(context, instances, marker, limit, filters))

    def search(self, context: Context, text: str, offset: int, limit: int, filters: Filters) -> Iterator[InstanceView]:
        scope, node = context.scope_within(filters.project), self._id_of(context, filters.node)
        return self._views(context, self._store.search(text.strip(), offset, limit, scope, node, filters.state))

    def each_place(self, marker: str, limit: int) -> Iterator[InstancePlace]:
        return map(place_of, self._store.filled(self._store.page(None, marker, limit), SHOWN, keep_gone=True))

    def show(self, context: Context, name_or_id: str) -> InstanceView:
        found = self.find(context, name_or_id)
        return replace(self.node_states.view_of(found), queue=self._projects.places_of(context, [found]).get(found.id))

    def get_instance_config(self, context: Context, instance: str) -> GuestConfig:
        found = self.find(context, instance)
        if found.project != context.project:
            raise Forbidden(f"only the project {quoted(found.project)} may see the config of {quoted(found.name)}")
        return self._store.configs([found.config]).get(found.config, GuestConfig())

    def delete_instance(self, context: Context, instance: str) -> InstanceView:
        return self.change(context, instance, lambda found: delete.begin(found, context.request_id or ""))

    def mark_instance(self, context: Context, instance: str, immovable: bool) -> InstanceView:
        return self.change(context, instance, lambda found: replace(found, immovable=immovable))

    def resolve(self, context: Context, asked: Placing) -> tuple[Placing, Group | None]:
        """Check a request, fill in its flavor, and look up its group."""
        if asked.avoid or asked.force:
            context.require(Role.AUDITOR)
        _check_hints(asked)
        check_ports(asked)
        placing = Placing(**{key: value for key, value in asdict(asked).items() if key in Placing.__struct_fields__})
        try:
            flavor = self._flavors.get(asked.flavor) if asked.flavor else None
            kind = kind_of(replace(asked, kind=flavor.kind) if flavor and not asked.kind else asked)
            placing = replace(placing, kind=kind, flavor_overridden=False)
            if flavor:
                placing = _on_top_of(flavor, placing)
            _check_shape(placing)
            return placing, self._scheduler.get_group(context, placing.group) if placing.group else None
        except NotFound as error:
            raise InvalidInput(error.message) from None

    def find(self, context: Context, name_or_id: str) -> Instance:
        """Look up one instance. An admin sees all projects, but a match in the admin's own project wins."""
        found = self._matching(context, [name_or_id])
        found = [each for each in found if each.id == name_or_id or each.project == context.project] or found
        if len(found) > 1:
            raise Conflict(f"{len(found)} instances are named {quoted(name_or_id)}: give an id")
        for instance in self._store.filled(found):
            return instance
        raise NotFound(f"there is no instance {quoted(name_or_id)}")

    def change(self, context: Context, name_or_id: str, begin: Callable[[Instance], Instance]) -> InstanceView:
        """Begin an operation by compare-and-swap. If the instance changes meanwhile, `begin` is called again."""
        for _ in range(SWAP_ATTEMPTS):
            old = self.find(context, name_or_id)
            if (new := begin(old)) == old:
                return self.node_states.view_of(old)
            for _, stored in self._store.swap([(old, replace(new, actor=context.user_id or ""))]):
                assert stored
                self._push([stored])
                return self.node_states.view_of(stored)
        raise Busy(f"{quoted(name_or_id)} keeps changing; try again")

    def _listed(
        self, context: Context, instances: Sequence[str] | None, marker: str, limit: int, filters: Filters
    ) -> list[Instance]:
        if instances is None:
            node = self._id_of(context, filters.node)
            return self._store.page(context.scope_within(filters.project), marker, limit, node, filters.state)
        if any(filters):
            raise InvalidInput("give either instances, or a project, a node and a state to match")
        return self._matching(context, instances)

    def _id_of(self, context: Context, node: str | None) -> str | None:
        return node and self._scheduler.get_node(replace(context, role=Role.ADMIN), node).id

    def _views(self, context: Context, outlines: Sequence[Instance]) -> Iterator[InstanceView]:
        views = map(self.node_states.view_of, self._store.filled(outlines, SHOWN, keep_gone=True))
        places = self._projects.places_of(context, outlines)
        return (replace(view, queue=places.get(view.id)) for view in views) if places else views

    def _matching(self, context: Context, names_or_ids: Sequence[str]) -> list[Instance]:
        """Outlines."""
        found = {each.id: each for each in self._store.outlines(names_or_ids) if context.scope in (None, each.project)}
        names = [name for name in names_or_ids if name not in found]
        named = [each for each in self._store.named(names, context.scope) if each.id not in found]
        return [each for each in (*found.values(), *named) if not each.tombstoned]


def _check_answer(size: int, max_bytes: float) -> None:
    if size > max_bytes:
        raise TooLarge(f"the answer would be over {max_bytes} bytes: ask for fewer instances at once, or use HTTP")


def _key_of(request: Build) -> BuildKey:
    digest = hashlib.blake2b(msgspec.json.encode(request, order="sorted"), digest_size=8)
    return BuildKey(request.name, digest.hexdigest())


def _is_repeat(stored: Instance, key: BuildKey, placing: Placing) -> bool:
    if stored.build_key:
        return stored.build_key == key
    # The first release kept no key.
    return stored.operation is not Operation.CREATE or stored.placing == replace(placing, flavor_overridden=False)


def _on_top_of(flavor: Flavor, placing: Placing) -> Placing:
    resources, extra_specs = flavor.resources | placing.resources, flavor.extra_specs | placing.extra_specs
    overridden = (resources, extra_specs) != (flavor.resources, flavor.extra_specs)
    overridden |= flavor.kind not in (None, placing.kind)
    return replace(placing, resources=resources, extra_specs=extra_specs, flavor_overridden=overridden)


def _check_hints(placing: Placing) -> None:
    """Reject hints that the scheduler would otherwise ignore without an error."""
    if "group" in placing.hints and not placing.group:
        raise InvalidInput("a hint joins no server group: give it as the group, with --group")
    for key in ("same_host", "different_host"):
        for word in filter(None, map(str.strip, ",".join(placing.hints.get(key, ())).split(","))):
            if not UUID_PATTERN.fullmatch(word.lower()):
                raise InvalidInput(f"the hint {key} takes the ids of instances, not {quoted(word)}")


def _check_shape(placing: Placing) -> None:
    """A merged shape can exceed limits that each part met. If stored, such an instance could not be decoded again."""
    for name, keys in (("resources", placing.resources), ("extra_specs", placing.extra_specs)):
        if len(keys) > MAX_KEYS:
            raise TooLarge(f"a shape may have at most {MAX_KEYS} {name}, with those of its flavor or its former shape")
    totals = parse_shape(placing.resources, placing.extra_specs, placing.image_properties).totals
    for name, amount in ((VCPU, totals.get(VCPU) or totals.get(PCPU)), (MEMORY_MB, totals.get(MEMORY_MB))):
        if placing.kind is Kind.VM and placing.resources.get(name) == 0 and not amount:
            raise InvalidInput(f"a VM cannot have 0 {name}")
