"""Recomputes a cache's indexes and columns from its records, and compares. Fixtures do this at teardown."""

from collections import Counter, defaultdict
from contextlib import contextmanager

import numpy as np

from roost.common.claims import charge
from roost.common.context import Context
from roost.common.resources import Writer
from roost.sched.ledger.hosts import Follows
from roost.sched.ledger.records import Tombstone
from roost.sched.service import SchedulerService

_watched = []
"""While a test runs, one list of the caches that it has made."""


def watch(cache):
    for caches in _watched:
        caches.append(cache)
    return cache


@contextmanager
def watching():
    """At its end, checks every cache that was passed to `watch` within."""
    _watched.append(caches := [])
    try:
        yield
    finally:
        _watched.pop()
    wrong = [found for cache in caches for found in differences(cache)]
    assert not wrong, wrong


def check_cloud(cloud):
    """Checks the cache of each scheduler that is running."""
    for service in list(cloud.services.values()):
        if isinstance(service, SchedulerService):
            wrong = service.core.loop.read(Context(), differences)
            assert not wrong, wrong


def differences(cache):
    """The names of the indexes and columns that are wrong."""
    found = [name for name, expected in _indexes(cache).items() if getattr(cache, name) != expected]
    held = {key: sorted(claims, key=lambda claim: claim.id) for key, claims in cache.of_instance.items()}
    if held != _claims_by_instance(cache):
        found.append("of_instance")
    if cache.projects.used != _use_by_project(cache):
        found.append("projects")
    found += _wrong_in_queue(cache)
    hosts = cache.hosts
    rows = {host.id: row for row, host in enumerate(hosts.states) if host}
    roots = {key for key, provider in cache.providers.items() if provider.parent is None}
    if rows.keys() != roots or rows != {key: host.row for key, host in hosts.by_id.items()}:
        found.append("rows")
    return found + list(_wrong_columns(hosts))


def _indexes(cache):
    providers, claims = cache.providers.values(), cache.claims.values()
    return {
        "used": _usage(cache),
        "provider_ids": {each.name: each.id for each in providers},
        "pools": {each.id: each for each in providers if each.is_pool},
        "trees": _grouped((each.root, each.id, each) for each in providers),
        "in_aggregate": _grouped((key, each.id, each) for each in providers for key in each.aggregates),
        "on_node": _grouped((each.claim.node, each.id, each) for each in claims),
        "in_group": _grouped((each.claim.group, each.id, each.claim) for each in claims if each.claim.group),
        "on_port": _grouped((port.on_host, each.id, each.claim.node) for each in claims for port in each.claim.ports),
        "timed": _grouped((c.node, c.id, c) for c in (each.claim for each in claims) if c.terms.time_limit),
        "preemptible": _grouped((c.node, c.id, c) for c in (each.claim for each in claims) if c.terms.preemptible),
        "tombstones": _grouped((each.node, each.claim, each) for each in cache.records[Tombstone].values()),
    }


def _grouped(entries):
    index = defaultdict(dict)
    for key, member, value in entries:
        index[key][member] = value
    return index


def _claims_by_instance(cache):
    by_instance = defaultdict(list)
    for _, record in sorted(cache.claims.items()):
        if record.writer is Writer.AGENT:
            by_instance[record.claim.instance].append(record.claim)
    return by_instance


def _use_by_project(cache):
    used = defaultdict(Counter)
    for claims in _claims_by_instance(cache).values():
        largest = defaultdict(Counter)
        for claim in claims:
            largest[claim.project, claim.terms.preemptible] |= Counter(claim.resources, instances=1)
        for account, amounts in largest.items():
            used[account] += amounts
    return used


def _wrong_in_queue(cache):
    line, live = cache.line, {key: each for key, each in cache.waiting.items() if not each.ready}
    rows = {
        key: (line.at(row), line.count[row], {name: n[row] for name, n in line.amounts.items() if n[row]})
        for key, row in line.place_of.items()
    }
    if rows != {key: (each, len(each.request.instances), each.amounts) for key, each in live.items()}:
        yield "line"
    if line.of_claim != {claim: each for each in cache.waiting.values() for claim in each.request.claims}:
        yield "line by claim"
    evicting = {key for key, hold in cache.holds.items() if hold.evicting_since is not None}
    if cache.holds.keys() - live.keys() or evicting != line.preempting.keys():
        yield "holds"
    if {each.for_request for each in cache.evictions.values() if not each.abandoned} - evicting:
        yield "evictions"


def _usage(cache):
    charges = [record.claim.allocations for record in cache.claims.values() if record.writer is Writer.API]
    used = defaultdict(lambda: defaultdict(int))
    for allocations in [*charges, *map(charge, _claims_by_instance(cache).values())]:
        for provider, amounts in allocations.items():
            for name, amount in amounts.items():
                if amount:
                    used[provider][name] += amount
    return used


def _wrong_columns(hosts):
    for follows, columns in zip(Follows, hosts._columns, strict=True):
        for key, column in list(columns.by_key.items()):
            kept = hosts.column(key, column.compute, follows=follows)
            fresh = np.zeros_like(kept)
            for host in hosts.by_id.values():
                fresh[host.row] = column.compute(host)
            if not np.array_equal(kept, fresh, equal_nan=kept.dtype.kind == "f"):
                yield f"column {key}"
