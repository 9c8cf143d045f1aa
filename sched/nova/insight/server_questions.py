"""Finds a server, and builds the request to explain for it: why did it not boot, or why can it not move?"""

import sqlalchemy as sa
from msgspec.structs import replace

from roost.common.context import Context
from roost.common.errors import NotFound, RoostError
from roost.common.insight import ServerFacts
from roost.sched.nova.db.catalog import find_flavor
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.databases import BUILD_REQUESTS, CELL0, FAULTS, SERVERS
from roost.sched.nova.db.servers import NovaServer, ServerReader, seconds
from roost.sched.nova.decision.calls import RequestReader
from roost.sched.nova.decision.translation import NovaRequest
from roost.sched.nova.insight.moves import Devices, move_of, stored_spec
from roost.sched.nova.insight.shape_questions import pci_requests_of
from roost.sched.nova.objects import CellMapping, Destination, PciRequests, as_line


def find_server(nova: NovaConnections, context: Context, key: str) -> NovaServer:
    """A deleted server is found too, until Nova archives it. A cell that is down does not stop the search."""
    reader, failures = ServerReader(nova), []
    own = SERVERS.c.project_id == context.scope if context.scope else sa.true()
    for cell in sorted(nova.cells, key=lambda each: each != CELL0):
        try:
            if found := reader.page(cell, "", 1, SERVERS.c.uuid == key, own):
                return found[0]
        except RoostError as error:
            failures.append(error)
    if failures and context.scope:
        raise NotFound(f"the server {key} is in no cell that answers")
    if failures:
        raise failures[0]
    with nova.api() as connection:
        is_new = not context.scope and connection.scalar(
            sa.select(BUILD_REQUESTS).where(BUILD_REQUESTS.c.instance_uuid == key)
        )
    raise NotFound(f"the server {key} is still waiting for a scheduler" if is_new else f"Nova has no server {key}")


def question_of(
    nova: NovaConnections,
    reader: RequestReader,
    context: Context,
    server: NovaServer,
    flavor: str | None,
    devices: Devices,
) -> tuple[NovaRequest, ServerFacts]:
    spec, has_host = stored_spec(server), bool(server.host) and server.deleted_at is None
    if flavor:
        with nova.api() as connection:
            new = find_flavor(connection, flavor, context.scope)
        of_ports = (each for each in spec.pci_requests.requests if not each.alias_name)
        spec = replace(
            spec, flavor=new, pci_requests=PciRequests((*pci_requests_of(new, nova.conf).requests, *of_ports))
        )
        devices = [each for each in devices if any(name.startswith("NET_") for name in each[1])]
    if has_host:
        may_stay = bool(flavor) and nova.conf.allow_resize_to_same_host
        question = "resize" if flavor else "move"
        call = move_of(reader, server._replace(spec=spec), devices, may_stay=may_stay)
    elif server.state == "shelved_offloaded":
        destination = Destination(cell=CellMapping(server.cell))
        question = "unshelve"
        call = reader.of_spec(replace(spec, force_hosts=(), force_nodes=(), requested_destination=destination))
    else:
        question, call = "boot", reader.of_spec(spec)
    with nova.cell(server.cell) as connection:
        query = sa.select(FAULTS).where(FAULTS.c.instance_uuid == server.id).order_by(FAULTS.c.id.desc()).limit(1)
        last = connection.execute(query).first()
    fault, fault_at = (as_line(last.message or ""), seconds(last.created_at)) if last else (None, None)
    state = "deleted" if server.deleted_at else server.state
    host, name = server.host if has_host else None, as_line(stored_spec(server).flavor.name)
    return call, ServerFacts(server.id, server.name, server.project, name, state, host, question, fault, fault_at)
