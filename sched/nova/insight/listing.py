"""Nova's servers, as `roost export` and the fleet page list them."""

import heapq
from collections.abc import Sequence

import sqlalchemy as sa

from roost.common.errors import InvalidInput
from roost.common.nova import NovaServerView
from roost.sched.decision.policy import Policy
from roost.sched.ledger.cache import Cache
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.databases import SERVERS
from roost.sched.nova.db.servers import EXISTS, SHOWN, NovaServer, ServerReader
from roost.sched.nova.decision.extra_specs import shape_specs
from roost.sched.nova.decision.translation import translate
from roost.sched.nova.insight.hosts import disk_pool_of
from roost.sched.nova.insight.moves import stored_spec
from roost.sched.nova.objects import as_line

_READ_BY_FILTERS = ("aggregate_instance_extra_specs:", "capabilities:")


def page_of_servers(nova: NovaConnections, marker: str, limit: int, *, deleted: bool) -> list[NovaServer]:
    reader, where, keys = ServerReader(nova), sa.true() if deleted else EXISTS, list[str]()
    for cell in nova.cells:
        with nova.cell(cell) as connection:
            query = sa.select(SERVERS.c.uuid).where(SERVERS.c.uuid > marker, SHOWN, where)
            keys += connection.scalars(query.order_by(SERVERS.c.uuid).limit(limit))
    within = SERVERS.c.uuid <= max(heapq.nsmallest(limit, keys), default="")
    found = (server for cell in nova.cells for server in reader.page(cell, marker, limit, where, within))
    return heapq.nsmallest(limit, found, key=lambda server: server.id)


def view_of(server: NovaServer, policy: Policy) -> NovaServerView:
    """If its request cannot be read, it has no amounts. Its node has Nova's name, and it has no pool."""
    identity = server.id, server.name or server.id, server.project, server.node or None, ""
    times = server.created_at, server.deleted_at
    try:
        request = translate(stored_spec(server), [server.id], policy).request
    except InvalidInput:
        return NovaServerView(*identity, {}, {}, None, None, None, True, *times)
    texts = {key: str(value) for key, value in request.extra_specs.items()}
    specs = shape_specs(texts) | {key: text for key, text in texts.items() if key.startswith(_READ_BY_FILTERS)}
    amounts = {name: amount for name, amount in request.resources.items() if amount}
    return NovaServerView(*identity, amounts, dict(specs), None, request.zone, request.group, server.locked, *times)


def pool_of(cache: Cache, server: str) -> str:
    return disk_pool_of(cache, cache.claims[server].claim.allocations) if server in cache.claims else ""


def names_of(nova: NovaConnections, servers: Sequence[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for cell in nova.cells:  # a server that was refused is in cell0
        with nova.cell(cell) as connection:
            query = sa.select(SERVERS.c.uuid, SERVERS.c.display_name).where(SERVERS.c.uuid.in_(servers), EXISTS)
            names |= {key: as_line(name or key) for key, name in connection.execute(query)}
    return names
