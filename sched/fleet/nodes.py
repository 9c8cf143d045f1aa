"""Node views for operators, and disabling, enabling and fencing nodes."""

import heapq
from collections.abc import Collection, Iterable

from msgspec.structs import asdict, replace

from roost.common.errors import NotFound, did_you_mean, quoted
from roost.common.views import ClaimView, Location, NodeDetail, NodeView, ProviderView
from roost.sched.filters.in_service import InService
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import Provider


def find_node(cache: Cache, name_or_id: str) -> HostState:
    host = cache.hosts.find(name_or_id)
    if host is None or host.node is None:
        near = (cache.providers[key].name for key in cache.nodes)
        raise NotFound(f"there is no node {quoted(name_or_id)}{did_you_mean(name_or_id, near)}")
    return host


def disable(cache: Cache, name_or_id: str, reason: str) -> HostState:
    host = find_node(cache, name_or_id)
    cache.put(replace(cache.nodes[host.id], disabled=reason))
    return host


def enable(cache: Cache, name_or_id: str) -> HostState:
    """Also lifts a fence. If the agent registers before its next report, it still fetches its drop orders."""
    host = find_node(cache, name_or_id)
    node = cache.nodes[host.id]
    cache.put(replace(node, disabled=None, fenced=False, returning=node.returning or node.fenced))
    return host


def fence(cache: Cache, name_or_id: str) -> HostState:
    host = find_node(cache, name_or_id)
    cache.put(replace(cache.nodes[host.id], fenced=True))
    return host


def locate(cache: Cache, nodes: Iterable[str]) -> dict[str, Location]:
    return {key: Location(node.agent, node.fenced) for key in nodes if (node := cache.nodes.get(key))}


def page_of_nodes(cache: Cache, marker: str, limit: int) -> list[HostState]:
    keys = heapq.nsmallest(limit, (key for key in cache.nodes if key > marker))
    return [cache.hosts.by_id[key] for key in keys]


def provider_view(cache: Cache, provider: Provider, counted: Collection[Provider] = ()) -> ProviderView:
    """`counted` are the providers whose amounts are summed; by default, only this one."""
    capacity: dict[str, int] = {}
    used: dict[str, int] = {}
    for each in counted or (provider,):
        taken = cache.used.get(each.id, {})
        for name in each.inventories | taken:
            inventory = each.inventories.get(name)
            capacity[name] = capacity.get(name, 0) + (inventory.capacity if inventory else 0)
            used[name] = used.get(name, 0) + taken.get(name, 0)
    aggregates = sorted(cache.aggregates[key].name for key in provider.aggregates if key in cache.aggregates)
    return ProviderView(provider.id, provider.name, capacity, used, sorted(provider.traits), aggregates)


def node_view(host: HostState, in_service: InService, now: float) -> NodeView:
    node = host.cache.nodes[host.id]
    state, reason = in_service.state(host, now)
    return NodeView(
        **asdict(provider_view(host.cache, host.provider, host.tree)),
        state=state,
        reason=reason,
        disabled=node.disabled,
        agent=node.agent,
        driver=node.facts.driver,
        epoch=node.epoch,
        zone=host.zone,
        instances=len({record.claim.instance for record in host.claims}),
    )


def node_detail(host: HostState, in_service: InService, now: float) -> NodeDetail:
    return NodeDetail(
        **asdict(node_view(host, in_service, now)),
        facts=host.facts,
        devices=[provider_view(host.cache, provider) for provider in host.tree if provider.parent],
        pools=[pool.name for pool in host.pools],
        claims=claim_views(host),
        failed_builds=int(host.heartbeat.metrics.get("failed_builds", 0)) if host.heartbeat else 0,
    )


def claim_views(host: HostState) -> list[ClaimView]:
    agent = host.node.agent if host.node else ""
    return [ClaimView(r.claim, r.state, r.power, r.writer, host.name, agent) for r in host.claims]


def has_agent(cache: Cache, key: str) -> bool:
    return key in cache.nodes and bool(cache.nodes[key].agent)


def forget_node(cache: Cache, key: str) -> None:
    """Remove the records of a node with no agent, once its provider is no longer a root or Nova no longer has it."""
    for records in (cache.nodes, cache.heartbeats):
        if key in records:
            cache.remove(records[key])
