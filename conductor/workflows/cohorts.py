"""Sorts instances into cohorts for the planner. A cohort's request is the one that a real move would send."""

from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from roost.common.errors import TooLarge
from roost.common.instances import Operation
from roost.common.names import derive_id
from roost.common.planning.problems import MAX_INSTANCES_PLANNED, Cohort
from roost.common.resources import NodeFacts
from roost.conductor.state.instance import Instance
from roost.conductor.state.shared_parts import outline_of
from roost.conductor.workflows import move
from roost.conductor.workflows.move_request import copies_disk, request_of
from roost.conductor.workflows.obstacles import move_state_of

_NO_CLAIM = derive_id("no claim")


class Cohorts:
    def __init__(self, filled: Callable[[list[Instance]], Iterable[Instance]] = iter) -> None:
        """`filled` loads the large fields of instances that were read as outlines."""
        self._filled = filled
        self._found: dict[bytes, Cohort] = {}
        self.names: dict[str, str] = {}
        """The instances' names, by id."""

    @property
    def all(self) -> list[Cohort]:
        return list(self._found.values())

    def add(self, instance: Instance, source: NodeFacts, operation: Operation, obstacle: str | None = None) -> None:
        assert instance.home
        if len(self.names) >= MAX_INSTANCES_PLANNED:
            raise TooLarge(f"a plan takes at most {MAX_INSTANCES_PLANNED} instances: plan for one aggregate at a time")
        avoid = tuple(sorted({drop.selection.node for drop in instance.drops}))
        large = {path: part.key for path, part in instance.shared.items() if path.startswith("placing.")}
        placing = replace(outline_of(instance).placing, force=(), avoid=())
        owner = instance.project, instance.user, instance.group, instance.settings, instance.firmware
        key = msgspec.json.encode((placing, large, owner, source.features, source.kinds, operation, obstacle, avoid))
        if key not in self._found:
            if not (whole := next(iter(self._filled([instance])), None)) or not whole.home:
                return
            state = move_state_of(whole, source, operation, whole.placing)
            request = request_of(move.begin(replace(whole, attempt=None), operation, state, "", _NO_CLAIM))
            request = replace(request, claims=(), known_claims=None, avoid=avoid, move=None)
            self._found[key] = Cohort(request, operation, [], copies_disk(operation, state), obstacle or "")
        self._found[key].claims.append(instance.home.claim)
        self.names[instance.id] = instance.name
