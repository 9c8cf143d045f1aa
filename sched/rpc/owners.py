"""What a standby agent watches."""

from roost.common import bus
from roost.common.context import Context, Role
from roost.common.reports import Owner
from roost.common.requests import Ids
from roost.sched.fleet.registration import last_epoch
from roost.sched.ledger.cache import Cache
from roost.sched.rpc import Methods


class OwnerMethods(Methods):
    @bus.method
    def get_owners(self, context: Context, nodes: Ids) -> dict[str, Owner]:
        context.require(Role.ADMIN)
        return self._scheduler.loop.read(context, lambda cache: {key: _owner(cache, key) for key in nodes})


def _owner(cache: Cache, key: str) -> Owner:
    node, heartbeat = cache.nodes.get(key), cache.heartbeats.get(key)
    if node is None:
        return Owner(last_epoch(cache, key))
    return Owner(node.epoch, node.agent, heartbeat.seq if heartbeat else 0, node.interval_s)
