"""Applies agents' reports to the ledger, in whatever order they arrive.

An agent's messages about a node are ordered by (epoch, sequence number). A cast is applied if it is later than the
node's last snapshot, and later than the ledger's record or tombstone of its claim. A snapshot replaces all that is
earlier. The agent may not have seen a reservation yet, so a snapshot frees one only if the reservation is from an
older epoch, which the agent no longer honours, or the snapshot is stamped past its deadline.
"""

from msgspec.structs import replace

from roost.common.claims import Claim, ClaimState, with_ledger_fields
from roost.common.errors import Conflict, InvalidInput
from roost.common.names import derive_id
from roost.common.reports import Applicant, ClaimStatus, Report, Snapshot, Usage
from roost.common.resources import NodeSpec, Writer
from roost.sched.claims.lifecycle import ClaimEvent, admit, advance
from roost.sched.claims.notes import note_before_description
from roost.sched.fleet import registration
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import ClaimRecord, Heartbeat, Node, Tombstone

_MAX_REASON = 255
_EVENTS = {ClaimState.CLAIMED: ClaimEvent.REPORT_CLAIMED, ClaimState.DROPPING: ClaimEvent.REPORT_DROPPING}


def apply_usage(cache: Cache, usage: Usage) -> None:
    """Apply `usage_claim`, `usage_update` or `usage_drop`. Each carries the claim's whole state."""
    if usage.held:
        _check(usage.held, usage.node, usage.claim)
    node, heartbeat = cache.nodes.get(usage.node), cache.heartbeats.get(usage.node)
    if node is None or usage.epoch != node.epoch or (heartbeat and usage.seq <= heartbeat.seq):
        return
    key = _ledger_id(cache, usage.node, usage.claim)
    record, tombstone = cache.claims.get(key), cache.tombstones.get(usage.node, {}).get(usage.claim)
    if _is_later(record, usage.epoch, usage.seq - 1) or _is_later(tombstone, usage.epoch, usage.seq - 1):
        return
    if usage.held:
        if record is None or not _is_placed_alike(record.claim, usage.held.claim):
            _note_correction(cache, usage.node, usage.seq)
        _record_report(cache, key, usage.held, usage.epoch, usage.seq)
        return
    if record:
        advance(cache, ClaimEvent.REPORT_GONE, record)
    cache.put(Tombstone(usage.node, usage.claim, usage.epoch, usage.seq))


def apply_snapshot(cache: Cache, report: Report, snapshot: Snapshot, now: float) -> None:
    spec = snapshot.spec
    for held in snapshot.held:
        _check(held, spec.id, held.claim.id)
    if snapshot.epoch > registration.last_epoch(cache, spec.id):
        # The ledger has no record of an epoch that it granted, so it was restored from a backup.
        applicant = Applicant(spec.id, spec.name, aggregates=spec.aggregates)
        registration.open_epoch(cache, applicant, report.agent, snapshot.epoch, report.interval_s, now)
    node, heartbeat = cache.nodes.get(spec.id), cache.heartbeats.get(spec.id)
    if node is None or snapshot.epoch != node.epoch or (heartbeat and snapshot.seq <= heartbeat.seq):
        return
    _settle_claims(cache, snapshot, report.stamp)
    node = _described(cache, cache.nodes[spec.id], spec, now)
    cache.put(replace(node, journal=report.journal, interval_s=report.interval_s, returning=False))
    cache.put(Heartbeat(spec.id, snapshot.seq, report.stamp, now, snapshot.metrics))


def _described(cache: Cache, node: Node, spec: NodeSpec, now: float) -> Node:
    """Apply the node's spec. A rejected spec puts the node in maintenance, with the reason; its claims still count."""
    digest, mark = registration.digest_of(spec), len(cache.changes)
    if digest == node.digest and not registration.lacks_part_of(cache, spec):
        return node
    try:
        note_before_description(cache, spec)
        return replace(node, facts=spec.facts, digest=digest if registration.describe_node(cache, spec, now) else "")
    except (Conflict, InvalidInput) as error:
        cache.roll_back(mark)
        reason = f"its description is refused: {error.message}"[:_MAX_REASON]
        return replace(node, facts=replace(node.facts, maintenance=reason), digest="")


def _settle_claims(cache: Cache, snapshot: Snapshot, stamp: float) -> None:
    node, epoch, seq = snapshot.spec.id, snapshot.epoch, snapshot.seq
    tombstones = cache.tombstones.get(node, {})
    reported = set()
    for held in snapshot.held:
        key = _ledger_id(cache, node, held.claim.id)
        reported.add(key)
        old = cache.claims.get(key)
        same = old if old and _is_placed_alike(old.claim, held.claim) else None
        if same and (same.state, same.power, same.status, same.epoch) == (held.state, held.power, held.status, epoch):
            continue
        if not _is_later(old, epoch, seq) and not _is_later(tombstones.get(held.claim.id), epoch, seq):
            if same is None or (same.state is ClaimState.CLAIMED and same.power is not held.power):
                _note_correction(cache, node, seq)
            _record_report(cache, key, held, epoch, seq)
    for record in list(cache.on_node.members(node)):
        if record.id in reported or record.writer is Writer.API or _is_later(record, epoch, seq):
            continue
        late = record.epoch < epoch or stamp > record.deadline
        if record.state is not ClaimState.RESERVED or late:
            _note_correction(cache, node, seq)
        advance(cache, ClaimEvent.OMITTED_LATE if late else ClaimEvent.OMITTED, record)
    for tombstone in list(tombstones.values()):
        if not _is_later(tombstone, epoch, seq):
            cache.remove(tombstone)


def _note_correction(cache: Cache, node: str, seq: int) -> None:
    """Makes conductors compare the node's claims with their instances, which a restore has taken back as well."""
    cache.put(replace(cache.nodes[node], corrected_at=seq))


def _is_placed_alike(recorded: Claim, reported: Claim) -> bool:
    """A restored ledger may have decided the claim otherwise than its agent holds it."""
    return recorded.allocations == reported.allocations and recorded.cells == reported.cells


def _is_later(known: ClaimRecord | Tombstone | None, epoch: int, seq: int) -> bool:
    return known is not None and (known.epoch, known.seq) > (epoch, seq)


def _ledger_id(cache: Cache, node: str, claim: str) -> str:
    """The claim's id, or a derived id if a restored ledger has reused that one elsewhere, so that both claims count."""
    other = cache.claims.get(claim)
    if other is None or (other.claim.node == node and other.writer is Writer.AGENT):
        return claim
    return derive_id("displaced", node, claim)


def _record_report(cache: Cache, key: str, held: ClaimStatus, epoch: int, seq: int) -> None:
    claim, old = held.claim if key == held.claim.id else replace(held.claim, id=key), cache.claims.get(key)
    if old:
        claim = with_ledger_fields(claim, old.claim)
        if claim == old.claim:
            claim = old.claim  # its parts are interned, and the cache need not count it again
    deadline = old.deadline if old else 0
    record = ClaimRecord(claim, epoch=epoch, seq=seq, deadline=deadline, power=held.power, status=held.status)
    admit(cache, _EVENTS[held.state], [record if key == held.claim.id else replace(record, reported_id=held.claim.id)])


def _check(held: ClaimStatus, node: str, claim: str) -> None:
    if (held.claim.node, held.claim.id) != (node, claim):
        raise InvalidInput(f"the report of claim {claim} on node {node} carries another claim")
    if held.state not in _EVENTS:
        raise InvalidInput(f"claim {claim} is reported as {held.state}, which no journal holds")
