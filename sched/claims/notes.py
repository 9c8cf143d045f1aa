"""Notes on a claim what must outlast the node's present description and the group's record."""

from msgspec.structs import replace

from roost.common.claims import Claim, ClaimState
from roost.common.hardware.notes import note_for, noted_before_change
from roost.common.hardware.offer import Hardware
from roost.common.requests import Group
from roost.common.resources import NodeSpec, Writer
from roost.common.shape import Threads
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.fleet.groups import domain_rule_of
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import ClaimRecord
from roost.sched.ledger.withholding import hardware_of
from roost.sched.request import Ask


def with_notes(claim: Claim, host: HostState, ask: Ask) -> Claim:
    """A claim that has just been fitted to the host, with its notes."""
    if ask.request.group and (rule := domain_rule_of(ask.request.group)):
        claim = replace(claim, domain_rule=rule)
    node, cache = host.node, host.cache
    if not (node and node.agent and (node.facts.cells or len(cache.trees[host.id]) > 1)):
        return claim
    tree = cache.trees[host.id]
    devices = [tree[key] for key in claim.allocations if key != host.id and key in tree]
    own = [each for each in ask.held if each.node == host.id]
    withheld = host.withheld
    if withheld and own:  # as in fitting, the instance's own claims hold nothing back from it
        with cache.released_for(ask.instance):
            withheld = host.withheld
    note = note_for(
        claim,
        Hardware(host.id, host.provider.inventories, devices, node.facts),
        withheld.cells if withheld else node.facts.cells,
        whole_cores=bool(ask.shape.numa and ask.shape.numa.threads is Threads.ISOLATE),
        own=own,
    )
    return replace(claim, hardware=note) if note else claim


def note_before_description(cache: Cache, spec: NodeSpec) -> None:
    """Call before a node's new description is stored, for the sake of claims from a release that wrote no notes."""
    records = [each for each in cache.on_node.members(spec.id) if each.writer is Writer.AGENT]
    if records and (before := hardware_of(cache, spec.id)):
        after = Hardware.of(spec)
        for record in records:
            _amend(cache, record, noted_before_change(record.claim, before, after))


def delete_group(cache: Cache, group: Group) -> None:
    """Its members keep to its policy, so those from a release that wrote no notes get theirs now."""
    rule = domain_rule_of(group)
    for claim in list(cache.in_group.members(group.id)) if rule else ():
        _amend(cache, cache.claims[claim.id], replace(claim, domain_rule=rule))
    cache.remove(group)


def _amend(cache: Cache, record: ClaimRecord, claim: Claim) -> None:
    if claim != record.claim:
        keeps_state = ClaimEvent.REPORT_DROPPING if record.state is ClaimState.DROPPING else ClaimEvent.AMEND
        advance(cache, keeps_state, replace(record, claim=claim))
