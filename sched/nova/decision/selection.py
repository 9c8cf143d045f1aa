"""Nova's `select_destinations` on the cache. It writes allocations as a client of the Resource View API would."""

import dataclasses
import itertools
import json
import random
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from roost.common.errors import NoValidHost
from roost.common.names import MEMORY_MB, VCPU
from roost.common.resources import Writer
from roost.sched.budget import Budget
from roost.sched.claims import reserve
from roost.sched.claims.consumers import find_writable
from roost.sched.claims.lifecycle import ClaimEvent, admit
from roost.sched.decision.chooser import Choices, Chooser
from roost.sched.decision.policy import Policy
from roost.sched.decision.rank import Decision
from roost.sched.decision.refusal import no_valid_host
from roost.sched.fitting.node import Fit
from roost.sched.fleet.providers import store_next_generation
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import ClaimRecord
from roost.sched.nova import objects
from roost.sched.nova.db.computes import fact, in_cell, nova_nodes
from roost.sched.nova.decision.groups import assuming, enrol_members, unseen_members
from roost.sched.nova.decision.refusals import explanation_of, progress
from roost.sched.nova.decision.translation import NovaRequest
from roost.sched.nova.decision.variants import NovaPolicy
from roost.sched.request import Ask

Primitive = dict[str, Any]


@dataclasses.dataclass
class Selector:
    """One call of `select_destinations`. Run it in the loop, which rolls back all its changes if it raises."""

    call: NovaRequest
    rules: NovaPolicy
    request_id: str
    now: float
    rng: random.Random

    def select(self, cache: Cache) -> list[list[Primitive]]:
        """For each instance, the Selection that is claimed and then its alternates."""
        call, budget = self.call, Budget()
        request = call.request
        asks = [Ask(request, call.shape, instance, self.now, self.rng, budget=budget) for instance in request.instances]
        if call.spec.is_rebuild:
            return [[self._check_rebuild(cache, ask)] for ask in asks]
        variants = self.rules.variants(call, cache.hosts)
        enrol_members(cache, call)
        unseen, answers = list(unseen_members(cache, call)), []
        for placed, ask in enumerate(asks):
            with assuming(cache, unseen):
                found = _choose(cache, variants, ask, placed)
            self._allocate(cache, ask, *found[0])
            answers.append([self._selection(host, fit) for host, fit in found])
        return answers

    def _check_rebuild(self, cache: Cache, ask: Ask) -> Primitive:
        decision = Decision(cache.hosts, self.rules.for_rebuild(self.call), ask, nova_nodes(cache.hosts))
        if not len(decision.rows):
            raise no_valid_host(decision)
        return self._selection(cache.hosts.at(decision.rows[0]), None)

    def _allocate(self, cache: Cache, ask: Ask, host: HostState, fit: Fit) -> None:
        """Write the reservation. An instance that already has allocations is being evacuated, and keeps them too."""
        old = find_writable(cache, ask.instance)
        claim = reserve.make_claim(ask.instance, host, fit, ask, self.request_id)
        if old:
            claim = replace(claim, allocations=claim.allocations | old.claim.allocations)
        record = old or ClaimRecord(claim, writer=Writer.API)
        record = replace(record, claim=claim, generation=record.generation + 1, updated_at=self.now)
        admit(cache, ClaimEvent.NOVA_RESERVE, [record])
        for key in fit.allocations:
            store_next_generation(cache, cache.providers[key], self.now)

    def _selection(self, host: HostState, fit: Fit | None) -> Primitive:
        allocation_request = fit and {
            "allocations": {key: {"resources": amounts} for key, amounts in fit.allocations.items()},
            "mappings": fit.mappings,
        }
        numa = self._numa_limits(host) if fit and self.call.shape.numa else None
        return objects.write(
            "Selection",
            "1.1",
            compute_node_uuid=host.id,
            service_host=fact(host, "host"),
            nodename=fact(host, "nodename"),
            cell_uuid=fact(host, "cell_uuid"),
            limits=objects.write("SchedulerLimits", "1.0", numa_topology=numa, vcpu=None, disk_gb=None, memory_mb=None),
            allocation_request=json.dumps(allocation_request),
            allocation_request_version="1.36" if fit else None,
            availability_zone=host.zone or self.rules.state.conf.default_availability_zone,
        )

    def _numa_limits(self, host: HostState) -> Primitive:
        """The NUMATopologyLimits that nova-compute needs to fit the guest by the same rules."""
        inventories, networks = host.provider.inventories, self.call.spec.network_metadata
        limits: Primitive = {
            field: inventories[name].allocation_ratio if name in inventories else 1.0
            for field, name in (("cpu_allocation_ratio", VCPU), ("ram_allocation_ratio", MEMORY_MB))
        }
        if networks != objects.NetworkMetadata():
            fields = {"physnets": sorted(networks.physnets), "tunneled": networks.tunneled}
            limits["network_metadata"] = objects.write("NetworkMetadata", "1.0", **fields)
        return objects.write("NUMATopologyLimits", "1.1", **limits)


def _choose(cache: Cache, variants: Sequence[Policy], ask: Ask, placed: int) -> Choices:
    refusals = []
    for policy in variants:
        ask.shape = policy.shape_of(ask.request)
        if len(variants) > 1:
            ask.budget.forget_nodes()
        try:
            return _choose_in_one_cell(cache, policy, ask, placed)
        except NoValidHost as refusal:
            refusals.append(refusal)
    raise max(refusals, key=lambda each: progress(explanation_of(each))) if len(refusals) > 1 else refusals[0]


def _choose_in_one_cell(cache: Cache, policy: Policy, ask: Ask, placed: int) -> Choices:
    """Choose a host, and alternates in the same Nova cell: a cell's conductor can retry only on its own hosts."""
    found = Chooser(cache, policy, nova_nodes(cache.hosts)).choose(ask, placed, with_shortages=True)
    chosen = found[0][0]
    beside = in_cell(cache.hosts, fact(chosen, "cell_uuid"))
    if all(beside[host.row] for host, _ in found):
        return found
    others = (each for each in Decision(cache.hosts, policy, ask, beside).fits() if each[0] is not chosen)
    return [found[0], *itertools.islice(others, policy.alternates)]
