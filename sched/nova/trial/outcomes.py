"""Finds out what nova-scheduler answered. Its reply goes to the caller alone, so this looks at what the reply causes.

A choice shows in Placement as the server's allocation. A refusal shows in its action log, under the request id.
"""

import dataclasses
import time
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import Any

import sqlalchemy as sa

from roost.common.claims import Allocations
from roost.common.errors import RoostError
from roost.common.names import MEMORY_MB
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.databases import ACTION_EVENTS, ACTIONS, MIGRATIONS
from roost.sched.nova.db.servers import seconds
from roost.sched.nova.objects import RequestSpec
from roost.sched.nova.trial.mirror import Mirror
from roost.sched.nova.trial.tap import TappedCall

POLL_S = 0.05
SKEW_S = 3.0
LATENESS = 0.1
"""An older call is looked for less often, so the time found for it may be too long by this share."""

_REFUSAL = sa.and_(
    ACTION_EVENTS.c.result == "Error",
    sa.or_(ACTION_EVENTS.c.details.contains("No valid host"), ACTION_EVENTS.c.details.contains("NoValidHost")),
)
_REBUILDING = ACTION_EVENTS.c.event == "compute_rebuild_instance"


class NovaAnswer(Enum):
    AWAITED = auto()
    PLACED = auto()
    REFUSED = auto()
    UNSEEN = auto()


@dataclasses.dataclass(eq=False)
class WatchedCall:
    call: TappedCall
    spec: RequestSpec
    instances: Sequence[str]
    answer: NovaAnswer = NovaAnswer.AWAITED
    """Set once, after the other fields, since another thread reads them as soon as it is."""
    allocations: dict[str, Allocations] = dataclasses.field(default_factory=dict)
    nodes: dict[str, str] = dataclasses.field(default_factory=dict)
    """By instance, like `allocations`. A rebuild has neither."""
    seen_at: float = 0
    look_at: float = 0
    is_superseded: bool = False
    """Nova has asked again for the same server, so what shows from now on is the later call's answer."""

    def settle(self, answer: NovaAnswer, at: float) -> None:
        self.seen_at, self.answer = at, answer


class OutcomeWatcher:
    def __init__(self, nova: NovaConnections, mirror: Mirror) -> None:
        self._nova, self._mirror = nova, mirror

    def look(self, calls: Collection[WatchedCall], patience_s: float) -> bool:
        """Settle the calls whose answers show, and return whether any was due. Raises if Placement cannot be read."""
        now = time.monotonic()
        for each in calls:
            if each.is_superseded or now - each.call.at > patience_s:
                each.settle(NovaAnswer.UNSEEN, now)
        awaited = [each for each in calls if each.answer is NovaAnswer.AWAITED]
        if not (due := [each for each in awaited if each.look_at <= now]):
            return False
        logged, found = self._logged({each.call.request_id for each in due}), {}
        # To judge a refusal, one must know of every call that got the room first.
        for each in awaited if logged else due:
            each.look_at = now + max(POLL_S, LATENESS * (now - each.call.at))
            answer = logged.get((each.call.request_id, each.instances[0]))
            if answer and (each.spec.is_rebuild or answer is NovaAnswer.REFUSED):
                found[each] = answer
            elif not each.spec.is_rebuild and self._find_allocations(each):
                found[each] = NovaAnswer.PLACED
        now = time.monotonic()
        for each in sorted(found, key=lambda each: found[each] is NovaAnswer.REFUSED):
            each.settle(found[each], now)
        return True

    def _logged(self, request_ids: Collection[str]) -> dict[tuple[str, str], NovaAnswer]:
        """By request id and server. A cell that is down has no answers."""
        found = {}
        query = sa.select(ACTIONS.c.request_id, ACTIONS.c.instance_uuid, _REBUILDING).where(
            ACTIONS.c.request_id.in_(request_ids), ACTION_EVENTS.c.action_id == ACTIONS.c.id, _REFUSAL | _REBUILDING
        )
        for cell in self._nova.cells:
            for request_id, server, is_rebuilding in self._rows(cell, query):
                found[request_id, server] = NovaAnswer.PLACED if is_rebuilding else NovaAnswer.REFUSED
        return found

    def _find_allocations(self, watched: WatchedCall) -> bool:
        """Nova claims for a batch in order, and takes all back if one fails. So the last is looked at first."""
        allocations, nodes = {}, {}
        for instance in reversed(watched.instances):
            allocations[instance] = self._mirror.placement.allocations_of(instance)
            if node := self._destination(watched.spec, allocations[instance]):
                nodes[instance] = node
            elif not nodes:
                return False
        if watched.is_superseded or self._was_put_back(watched):
            return False
        watched.allocations, watched.nodes = allocations, nodes
        return True

    def _destination(self, spec: RequestSpec, allocations: Allocations) -> str | None:
        """A server that is being evacuated also holds its source, which is among the hosts to ignore."""
        computes, ignored = self._mirror.hosts.computes, {name.lower() for name in spec.ignore_hosts}
        roots = [self._mirror.placement.root_of(key) or key for key in allocations]
        hosts = {root: found[0].host.lower() for root in roots if (found := computes.get(root))}
        unknown = [root for root, key in zip(roots, allocations, strict=True) if MEMORY_MB in allocations[key]]
        return next((root for root in (*hosts, *unknown) if hosts.get(root) not in ignored), None)

    def _was_put_back(self, watched: WatchedCall) -> bool:
        """After a refused resize, the old allocation returns to a host that could also have been the choice."""
        spec, table = watched.spec, MIGRATIONS
        if spec.ignore_hosts or (cell := spec.requested_destination.cell.uuid) not in self._nova.cells:
            return False
        query = sa.select(table.c.status, table.c.updated_at).where(table.c.instance_uuid == spec.instance_uuid)
        since = time.time() - (time.monotonic() - watched.call.at) - SKEW_S
        last = self._rows(cell, query.order_by(table.c.id.desc()).limit(1))
        return any(row.status == "error" and (seconds(row.updated_at) or 0) >= since for row in last)

    def _rows(self, cell: str, query: sa.Executable) -> Sequence[Any]:
        if cell in self._mirror.hosts.failures:
            return ()
        try:
            with self._nova.cell(cell) as connection:
                return connection.execute(query).all()
        except RoostError:
            return ()
