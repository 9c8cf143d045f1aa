"""One node whose description changes under its claims, as the scheduler, the agent and the audit each see it."""

import itertools

import pytest
from msgspec.structs import replace

from roost.agent.claims.admission import objection
from roost.common.errors import NoValidHost
from roost.common.names import derive_id
from roost.common.reports import ClaimStatus, Report, Snapshot
from roost.common.resources import Cell, DeviceSpec, Inventory, NodeFacts, NodeSpec
from roost.conductor.actions.audit_hardware import hardware_differences
from roost.sched.claims import reports
from tests.rig.ledger import Ledger, new_id

NODE = derive_id("node", "A")
PINNED = {"hw:cpu_policy": "dedicated"}


def card(address="0000:3b:00.0", key=None, name=None, parent=None, cell=None, **totals):
    inventories = {name: each if isinstance(each, Inventory) else Inventory(each) for name, each in totals.items()}
    key = derive_id(key or address)
    return DeviceSpec(key, name or f"A_{key}", inventories, parent=parent, cell=cell, address=address)


def cell(key=0, shared=(), dedicated=(), cores=(), pages=None):
    return Cell(key, 4096, tuple(shared), tuple(dedicated), cores, pages or {})


def node(*parts, functions=None, ram_ratio=1.0):
    cells = tuple(each for each in parts if isinstance(each, Cell)) or (cell(shared=range(4)),)
    inventories = {
        "VCPU": Inventory(sum(len(each.shared_cpus) for each in cells), allocation_ratio=2),
        "PCPU": Inventory(sum(len(each.dedicated_cpus) for each in cells)),
        "MEMORY_MB": Inventory(4096 * len(cells), allocation_ratio=ram_ratio),
    }
    return NodeSpec(
        NODE,
        "A",
        {name: each for name, each in inventories.items() if each.total},
        devices=tuple(each for each in parts if isinstance(each, DeviceSpec)),
        facts=NodeFacts(cells=cells, physical_functions=functions or {}, narrows_shared_cpus=True),
    )


def ask(vcpus=1, memory_mb=2, specs=None, **more):
    return {"resources": {"VCPU": vcpus, "MEMORY_MB": memory_mb, **more}, "extra_specs": specs or {}}


class Changing(Ledger):
    """With `released`, the agent is of the first release, and the ledger has no notes from before the change."""

    def __init__(self, spec, released=False):
        super().__init__({"nodes": [{"name": "A", "resources": {"VCPU": 1}}]})
        self.held, self._released, self._seq = [], released, itertools.count(2)
        self.describe(spec)

    def describe(self, spec):
        if self._released:
            spec = replace(spec, facts=replace(spec.facts, physical_functions=None, narrows_shared_cpus=False))
        self.spec = spec
        snapshot = Snapshot(spec, 1, next(self._seq), tuple(map(ClaimStatus, self.held)))
        reports.apply_snapshot(self.cache, Report("a", new_id(), 60, 0, ()), snapshot, self.now)
        assert not self.host("A").facts.maintenance

    def decide(self, request, **fields):
        with self.cache.trial():
            return self.place(**request, **fields).decision

    def build(self, request, **fields):
        claim = self.decide(request, **fields) if self._released else self.place(**request, **fields).decision
        assert objection(self.spec, (), self.held, claim) is None
        self.held.append(replace(claim, hardware=None) if self._released else claim)
        self.describe(self.spec)
        return claim

    def drop(self, claim):
        self.held = [each for each in self.held if each.id != claim.id]
        self.describe(self.spec)

    def refusal(self, request, **fields):
        with pytest.raises(NoValidHost) as caught:
            self.place(**request, **fields)
        return caught.value.message

    def audit(self, *more):
        claims = [record.claim for record in self.cache.claims.values()]
        return {each.kind for each in hardware_differences(self.spec, [*claims, *more])}
