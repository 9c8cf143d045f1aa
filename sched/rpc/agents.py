"""What agents call and cast: registration, snapshots, and changes of claims."""

import logging
import time
from collections.abc import Mapping, Sequence

from roost.common.context import Context
from roost.common.logs import event
from roost.common.reports import Grant, Owner, Registration, Report, Usage
from roost.sched.fleet.registration import last_epoch, register_nodes, release_nodes
from roost.sched.ledger.cache import Cache
from roost.sched.rpc import Methods

LOG = logging.getLogger(__name__)


class AgentMethods(Methods):
    def register_nodes(self, context: Context, registration: Registration) -> list[Grant]:
        grants = self._scheduler.loop.write(context, lambda cache: register_nodes(cache, registration, time.time()))
        if granted := sum(grant.granted for grant in grants):
            event(LOG, "registered", request=context.request_id, agent=registration.agent, nodes=granted)
        return grants

    def release_nodes(self, context: Context, epochs: Mapping[str, int]) -> list[str]:
        return self._scheduler.loop.write(context, lambda cache: release_nodes(cache, epochs))

    def get_owners(self, context: Context, nodes: Sequence[str]) -> dict[str, Owner]:
        return self._scheduler.loop.read(context, lambda cache: {key: _owner(cache, key) for key in nodes})

    def update_resource_stats(self, context: Context, report: Report) -> None:
        self._scheduler.loop.offer_report(report)

    def usage_claim(self, context: Context, usages: Sequence[Usage]) -> None:
        self._scheduler.loop.offer_usages(usages)

    usage_update = usage_drop = usage_claim  # each cast carries the claim's whole state


def _owner(cache: Cache, key: str) -> Owner:
    node, heartbeat = cache.nodes.get(key), cache.heartbeats.get(key)
    if node is None:
        return Owner(last_epoch(cache, key))
    return Owner(node.epoch, node.agent, heartbeat.seq if heartbeat else 0, node.interval_s)
