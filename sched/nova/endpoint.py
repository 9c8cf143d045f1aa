"""Nova's scheduler RPC API. Nova's context holds the user's token, so only two ids are ever taken from it."""

import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

import oslo_messaging
from msgspec.structs import replace

from roost.common import wire
from roost.common.context import Context, new_request_id
from roost.common.errors import InvalidInput, NoValidHost, RoostError
from roost.common.logs import event
from roost.common.requests import Explanation
from roost.sched.decision.policy import Policy
from roost.sched.ledger.cache import Cache
from roost.sched.loop.scheduler import Scheduler
from roost.sched.nova import objects
from roost.sched.nova.objects import RequestSpec, as_line
from roost.sched.nova.selection import Primitive, Selector
from roost.sched.nova.sync import CATCH_UP_S, NovaSync
from roost.sched.nova.translation import NovaRequest, translate

LOG = logging.getLogger(__name__)

_Refusal = type("NoValidHost", (Exception,), {"__module__": "nova.exception"})
"""Nova's client rebuilds an error from the names of its class and module."""


class NovaEndpoint:
    target = oslo_messaging.Target(version="4.5")

    def __init__(self, scheduler: Scheduler, sync: NovaSync, policy: Policy) -> None:
        self.policy = policy
        """Replaced by a reload."""
        self._scheduler = scheduler
        self._sync = sync
        self._pending_updates = 0
        """How many aggregate changes Nova has announced that the ledger may not have yet."""
        self._updated = threading.Condition()

    @oslo_messaging.expected_exceptions(_Refusal)  # type: ignore[untyped-decorator]
    def select_destinations(self, context: Mapping[str, Any], **arguments: Any) -> list[list[Primitive]]:
        caller = Context(as_line(str(context.get("request_id") or new_request_id())))
        try:
            policy = self.policy
            answers = self._decide(caller, self._read(arguments, str(context.get("user_id") or ""), policy), policy)
        except NoValidHost as refusal:
            reason = _for_tenants(refusal)
        except RoostError as error:
            event(LOG, "refused", request=caller.request_id, why=error.message)
            reason = error.message if isinstance(error, InvalidInput) else f"the scheduler failed ({error.code})"
        else:
            return answers if arguments.get("return_alternates") else [each[:1] for each in answers]
        raise _Refusal(f"No valid host was found. Roost: {reason}")

    def update_aggregates(self, context: object, **_: object) -> None:
        """Casts arrive in any order, so ignore the payload and read the database. Decisions wait for that read."""
        with self._updated:
            self._pending_updates += 1
        try:
            self._sync.catch_up()
        finally:
            with self._updated:
                self._pending_updates -= 1
                self._updated.notify_all()

    delete_aggregate = update_aggregates

    def update_instance_info(self, context: object, **_: object) -> None:
        """Ignored, because allocations already say where each instance is."""

    delete_instance_info = sync_instance_info = update_instance_info

    def _read(self, arguments: Mapping[str, Any], user: str, policy: Policy) -> NovaRequest:
        if not arguments.get("return_objects"):
            raise InvalidInput("only version 4.5 of the scheduler's RPC API is served; see [upgrade_levels] scheduler")
        spec = objects.read(arguments.get("spec_obj"), RequestSpec, "the RequestSpec")
        if self._sync.conf.scheduler.query_placement_for_routed_network_aggregates and spec.needs_networks:
            raise InvalidInput("[scheduler] query_placement_for_routed_network_aggregates cannot be honoured")
        instances = arguments.get("instance_uuids") or [spec.instance_uuid]
        return translate(replace(spec, user_id=spec.user_id or user), instances, policy)

    def _decide(self, caller: Context, call: NovaRequest, policy: Policy) -> list[list[Primitive]]:
        def select(cache: Cache) -> list[list[Primitive]]:
            selector = Selector(call, policy, self._sync, caller.request_id or "", time.time(), self._scheduler.rng)
            return selector.select(cache)

        with self._updated:
            self._updated.wait_for(lambda: not self._pending_updates, CATCH_UP_S)
        # Sync and retry after a refusal, since a host may have been added or enabled a moment ago.
        return self._scheduler.decide(caller, [call.request], select, refresh=self._sync.catch_up)


def _for_tenants(refusal: NoValidHost) -> str:
    """The refusal as the instance's owner sees it: no host, pool or project names. Nova keeps only 255 characters."""
    explanation = wire.parse(refusal.explanation, Explanation, "the explanation")
    if not explanation.nodes:
        return "no nova-compute has reported a host"
    before = [explanation.nodes, *(step.left for step in explanation.steps)]
    losses = tuple(step for step, left in zip(explanation.steps, before, strict=False) if step.left < left)
    shortages = [f"is short of {amount} {name}" for name, amount in refusal.kwargs.get("shortages", {}).items()]
    summary = replace(explanation, steps=losses, nearest=()).summary
    return f"{summary}; the nearest {' and '.join(shortages)}" if shortages else summary
