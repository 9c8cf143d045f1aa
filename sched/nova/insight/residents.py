"""Makes a copy of the ledger look to the planner as if agents had claimed Nova's servers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from roost.common.claims import CellClaim, Claim, ClaimState, Power
from roost.common.errors import InvalidInput, TooLarge
from roost.common.hardware.numa import ORDINARY
from roost.common.instances import Operation
from roost.common.names import PCPU, VCPU
from roost.common.planning.problems import MAX_INSTANCES_PLANNED, Cohort
from roost.common.requests import Request
from roost.common.resources import Writer
from roost.sched.decision.policy import Policy
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import ClaimRecord
from roost.sched.nova.db.servers import GuestNumaCell, NovaServer
from roost.sched.nova.decision.calls import RequestReader
from roost.sched.nova.decision.translation import OWNER, NovaRequest
from roost.sched.nova.decision.variants import NovaPolicy
from roost.sched.nova.insight.hosts import disk_pool_of, hosts_by_place
from roost.sched.nova.insight.moves import devices_of, move_of
from roost.sched.nova.objects import PciRequest


class Residents:
    """Give it every server with `add`, and those that may move with `add_movable` too. Then call `finish`."""

    def __init__(self, copy: Cache, reader: RequestReader, rules: NovaPolicy) -> None:
        self.cohorts: list[Cohort] = []
        self.policies: list[Policy] = []
        self.names: dict[str, str] = {}
        self.wanted: Sequence[PciRequest] = ()
        """The devices of the shape that a plan makes room for."""
        self._cache, self._reader, self._rules = copy, reader, rules
        self._hosts = hosts_by_place(copy)
        self._found: dict[bytes, Cohort] = {}
        self._cells: defaultdict[str, dict[str, tuple[CellClaim, ...]]] = defaultdict(dict)
        self._devices: dict[str, Sequence[PciRequest]] = {}

    def host_of(self, server: NovaServer) -> HostState | None:
        return self._hosts.get((server.cell, server.node))

    def add(self, server: NovaServer, host: HostState) -> None:
        cache, old = self._cache, self._cache.claims.get(server.id)
        held = old.claim.allocations if old else {}
        here = {key: each for key, each in held.items() if key in cache.pools or key in cache.trees[host.id]}
        if len(here) < len(held):  # what an evacuation left on its source stays there
            left = {key: each for key, each in held.items() if key not in here}
            key = f"left by {server.id}"
            cache.apply(ClaimRecord, key, ClaimRecord(Claim(key, key, "", left), ClaimState.CLAIMED, writer=Writer.API))
        pool = disk_pool_of(cache, here)
        group = server.spec.instance_group.uuid if server.spec else None
        claim = Claim(server.id, server.id, host.id, here, project=server.project, group=group, pool=pool)
        cache.apply(ClaimRecord, server.id, ClaimRecord(claim, ClaimState.CLAIMED, power=Power.RUNNING))
        self._cells[host.id][server.id] = tuple(_cell_claim(each, host) for each in server.numa_cells)
        self._devices[server.id] = server.spec.pci_requests.requests if server.spec else ()

    def add_movable(self, server: NovaServer, host: HostState, operation: Operation, obstacle: str = "") -> None:
        if len(self.names) >= MAX_INSTANCES_PLANNED:
            raise TooLarge(f"a plan takes at most {MAX_INSTANCES_PLANNED} servers: plan for one aggregate at a time")
        self.names[server.id] = server.name or server.id
        call = None
        try:
            call = move_of(self._reader, server, devices_of(self._cache, server), may_stay=True)
        except InvalidInput as error:
            obstacle = error.message
        kind_of_host = bool(host.capacity(PCPU)), OWNER in host.provider.traits
        key = msgspec.json.encode((call and _cohort_key(call), kind_of_host, operation, obstacle))
        if key not in self._found:
            request = call.request if call else Request((server.id,), {VCPU: 1})
            self._found[key] = Cohort(request, operation, [], obstacle=obstacle)
            self.cohorts.append(self._found[key])
            self.policies.append(self.policy_for(call, host) if call else self._rules.policy)
        self._found[key].claims.append(server.id)

    def policy_for(self, call: NovaRequest, host: HostState | None = None) -> Policy:
        """A server stays on its own kind of host. A new one is planned for the usual kind."""
        if host is None:
            return self._rules.variants(call, self._cache.hosts, self._promised)[0]
        return self._rules.variant_on(call, host, self._promised)

    def finish(self) -> None:
        """Hand each host's NUMA usage to its servers, so that a move frees it, unless they do not add up to it."""
        cache = self._cache
        for key, by_server in self._cells.items():
            node = cache.nodes[key]
            if not node.numa_usage or _memory_and_pins(node.numa_usage) != _memory_and_pins(
                [c for cells in by_server.values() for c in cells]
            ):
                continue
            cache.put(replace(node, numa_usage=()))
            for server, cells in by_server.items():
                record = cache.claims[server]
                cache.apply(ClaimRecord, server, replace(record, claim=replace(record.claim, cells=cells)))
        cache.changes.clear()

    def _promised(self, host: HostState) -> Iterator[PciRequest]:
        """The PCI requests of what the plan has put on the host. Devices that a move would free stay counted."""
        for record in host.claims:
            if record.id != record.claim.instance:
                yield from self._devices[record.claim.instance]
            elif record.writer is not Writer.API and record.id not in self._devices:
                yield from self.wanted


def _cohort_key(call: NovaRequest) -> tuple[object, ...]:
    spec = call.spec
    devices = [replace(each, request_id="") for each in spec.pci_requests.requests]
    groups = [replace(each, requester_id="") for each in spec.requested_resources]
    segments = sorted(sorted(each) for each in call.segments.values())
    networks = spec.network_metadata if call.shape.numa else None
    return replace(call.request, instances=(), user=""), spec.requested_destination, devices, groups, segments, networks


def _cell_claim(cell: GuestNumaCell, host: HostState) -> CellClaim:
    is_huge = any(cell.pagesize in each.huge_pages for each in host.facts.cells)
    pins = {int(vcpu): cpu for vcpu, cpu in cell.cpu_pinning_raw.items()}
    vcpus, size_kb = tuple(sorted(cell.cpuset | cell.pcpuset)), cell.pagesize if is_huge else ORDINARY
    return CellClaim(cell.id, cell.memory, vcpus, pins, tuple(sorted(cell.cpuset_reserved)), size_kb)


def _memory_and_pins(cells: Sequence[CellClaim]) -> tuple[int, set[int]]:
    cpus = {cpu for cell in cells for cpu in (*cell.pins.values(), *cell.idle_cpus)}
    return sum(cell.memory_mb for cell in cells), cpus
