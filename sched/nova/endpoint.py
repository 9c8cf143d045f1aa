"""Nova's scheduler RPC API. Nova's context holds the user's token, so only ids are ever taken from it."""

import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

import oslo_messaging

from roost.common.context import Context, new_request_id
from roost.common.errors import InvalidInput, NoValidHost, RoostError
from roost.common.logs import event
from roost.sched.ledger.cache import Cache
from roost.sched.loop.scheduler import Scheduler
from roost.sched.nova.decision.calls import RequestReader
from roost.sched.nova.decision.refusals import for_tenants
from roost.sched.nova.decision.selection import Primitive, Selector
from roost.sched.nova.decision.translation import NovaRequest
from roost.sched.nova.decision.variants import NovaPolicy
from roost.sched.nova.notifications import NovaNotifications
from roost.sched.nova.objects import as_line
from roost.sched.nova.sync.threads import CATCH_UP_S, NovaSync

LOG = logging.getLogger(__name__)

_Refusal = type("NoValidHost", (Exception,), {"__module__": "nova.exception"})
"""Nova's client rebuilds an error from the names of its class and module."""


class NovaEndpoint:
    target = oslo_messaging.Target(version="4.5")

    def __init__(
        self, scheduler: Scheduler, sync: NovaSync, reader: RequestReader, notifications: NovaNotifications
    ) -> None:
        self.reader = reader
        """Replaced by a reload."""
        self._notifications = notifications
        self._scheduler = scheduler
        self._sync = sync
        self._pending_updates = 0
        """How many aggregate changes Nova has announced that the ledger may not have yet."""
        self._updated = threading.Condition()

    @oslo_messaging.expected_exceptions(_Refusal)  # type: ignore[untyped-decorator]
    def select_destinations(self, context: Mapping[str, Any], **arguments: Any) -> list[list[Primitive]]:
        caller = Context(as_line(str(context.get("request_id") or new_request_id())))
        try:
            reader = self.reader
            call = reader.of_call(arguments, str(context.get("user_id") or ""))
            self._notifications.announce("start", context, arguments["spec_obj"])
            answers = self._decide(caller, call, NovaPolicy(reader.policy, self._sync))
        except NoValidHost as refusal:
            reason = for_tenants(refusal)
        except RoostError as error:
            event(LOG, "refused", request=caller.request_id, why=error.message)
            reason = error.message if isinstance(error, InvalidInput) else f"the scheduler failed ({error.code})"
            if service := error.kwargs.get("service"):
                reason = f"{service} does not answer"
        else:
            self._notifications.announce("end", context, arguments["spec_obj"])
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

    def _decide(self, caller: Context, call: NovaRequest, rules: NovaPolicy) -> list[list[Primitive]]:
        def select(cache: Cache) -> list[list[Primitive]]:
            return Selector(call, rules, caller.request_id or "", time.time(), self._scheduler.rng).select(cache)

        with self._updated:
            self._updated.wait_for(lambda: not self._pending_updates, CATCH_UP_S)
        spec = call.spec
        operation = "rebuild" if spec.is_rebuild else "move" if spec.requested_destination.cell.uuid else "boot"
        # Sync and retry after a refusal, since a host may have been added or enabled a moment ago.
        return self._scheduler.decide(caller, [call.request], select, refresh=self._sync.catch_up, operation=operation)
