"""The fleet as the ledger has it, in the form in which agents describe nodes."""

from roost.common.context import Context
from roost.common.names import SHARING_TRAIT
from roost.common.nova import NovaRole
from roost.common.resources import AggregateSpec, DeviceSpec, NodeSpec, PoolSpec, Seeds
from roost.sched.fleet.nodes import page_of_nodes
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState, served_by_agents
from roost.sched.ledger.records import Provider
from roost.sched.rpc import Methods


class FleetMethods(Methods):
    def get_node_specs(self, context: Context, marker: str, limit: int) -> list[NodeSpec]:
        return self._scheduler.loop.read(context, lambda cache: list(map(_spec, page_of_nodes(cache, marker, limit))))

    def get_nova_role(self, context: Context) -> NovaRole:
        if not self._scheduler.serves_nova:
            return NovaRole(serves_nova=False, is_default=False)
        has_agents = self._scheduler.loop.read(context, lambda cache: bool(served_by_agents(cache.hosts).any()))
        return NovaRole(serves_nova=True, is_default=not has_agents)

    def get_seeds(self, context: Context) -> Seeds:
        return self._scheduler.loop.read(context, _seeds)


def _spec(host: HostState) -> NodeSpec:
    root = host.provider
    devices = tuple(
        DeviceSpec(
            each.id, each.name, each.inventories, tuple(sorted(each.traits)), cell=each.cell, address=each.address
        )
        for each in host.tree
        if each.parent
    )
    aggregates = _aggregates(host.cache, root)
    return NodeSpec(
        root.id, root.name, root.inventories, tuple(sorted(root.traits)), devices, (), aggregates, host.facts
    )


def _seeds(cache: Cache) -> Seeds:
    pools = tuple(
        PoolSpec(
            pool.name, pool.inventories, tuple(sorted(pool.traits.keys() - {SHARING_TRAIT})), _aggregates(cache, pool)
        )
        for pool in cache.pools.values()
        if pool.root not in cache.nodes
    )
    return Seeds(pools, tuple(AggregateSpec(each.name, each.zone, each.metadata) for each in cache.aggregates.values()))


def _aggregates(cache: Cache, provider: Provider) -> tuple[str, ...]:
    """The names of a provider's aggregates. An unnamed one, such as that of a pool's mounts, is given by its id."""
    return tuple(sorted(cache.aggregates[key].name if key in cache.aggregates else key for key in provider.aggregates))
