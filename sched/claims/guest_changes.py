"""Tells conductors which guests have died or changed, at a cost that grows with the changes and not with the fleet.

Nodes are hashed into buckets by id. A bucket's digest covers only the guests that are not running or have a status,
and corrections of the ledger, so other builds and deletes leave it unchanged.
A conductor sends the digests that it has acted on, and gets the buckets that differ.
"""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from roost.common.claims import ClaimState, Power
from roost.common.resources import Writer
from roost.common.views import GuestState, NodeBucket
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import Follows, HostState

GUESTS_PER_ANSWER = 5000
"""A reply ends with the bucket that brings it to this many guests."""


def changed_buckets(cache: Cache, known: Sequence[int], start: int) -> list[NodeBucket]:
    """The buckets whose digests differ from `known`, starting at the bucket `start` and wrapping around."""
    hosts = cache.hosts
    bucket_of = hosts.column("hash of id", lambda host: zlib.crc32(host.id.encode()), np.int64) % len(known)
    by_node = hosts.column("digest of guests", _digest, follows=Follows.CLAIMS)
    digests = np.bincount(bucket_of, by_node, len(known)).astype(np.int64)
    changed = (digests != np.array(known)).nonzero()[0].tolist()
    buckets, count = [], 0
    for index in sorted(changed, key=lambda index: (index - start) % len(known)):
        rows = (hosts.states[row] for row in (bucket_of == index).nonzero()[0])
        members = [host for host in rows if host and host.node and not host.node.fenced]
        guests = [each for host in members for each in _guest_states(host)]
        buckets.append(NodeBucket(index, int(digests[index]), guests, [host.id for host in members]))
        if (count := count + len(buckets[-1].guests)) >= GUESTS_PER_ANSWER:
            break
    return buckets


def _digest(host: HostState) -> int:
    if host.node and host.node.fenced:
        return zlib.crc32(host.id.encode())
    notable = (each for each in host.claims if each.status or each.power in (Power.STOPPED, Power.MISSING))
    marks = [f"{each.id} {each.epoch} {each.seq}" for each in notable]
    if host.node and host.node.corrected_at:
        marks.append(f"{host.id} {host.node.epoch} {host.node.corrected_at}")
    return sum(zlib.crc32(mark.encode()) for mark in marks) % 2**32


def _guest_states(host: HostState) -> Iterator[GuestState]:
    node, heartbeat = host.cache.nodes[host.id], host.heartbeat
    reported = (node.epoch, heartbeat.seq) if heartbeat else (0, 0)
    for each in host.claims:
        if each.writer is Writer.AGENT and each.state is not ClaimState.RESERVED:
            at = max((each.epoch, each.seq), reported)
            key, claim = each.reported_id or each.id, each.claim
            yield GuestState(key, claim.instance, each.power, at, host.id, each.status, claim.digest)
