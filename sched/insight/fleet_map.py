"""The whole fleet in one compact answer, for the heat map."""

from collections.abc import Iterator

from roost.common.insight import FleetMap, Load
from roost.sched.filters.in_service import InService
from roost.sched.ledger.cache import Cache


def fill_fleet_map(cache: Cache, into: FleetMap, in_service: InService, now: float) -> Iterator[None]:
    """Add each node to a map that starts empty, yielding to the loop between nodes."""
    for key in list(cache.nodes):
        yield
        if key not in cache.nodes:
            continue
        host, place = cache.hosts.by_id[key], len(into.names)
        into.names.append(host.name)
        into.zones.append(host.zone)
        into.states.append(in_service.state(host, now)[0])
        for load in into.resources.values():
            load.capacity.append(0)
            load.used.append(0)
        for provider in host.tree:
            used = cache.used.get(provider.id, {})
            for name, inventory in provider.inventories.items():
                if name not in into.resources:
                    into.resources[name] = Load([0] * (place + 1), [0] * (place + 1))
                into.resources[name].capacity[place] += inventory.capacity
                into.resources[name].used[place] += used.get(name, 0)
