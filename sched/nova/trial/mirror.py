"""A private ledger with what Nova's databases and Placement hold, on which Roost decides as after a cut-over."""

import contextlib
import dataclasses
import random
import time
from collections.abc import Iterable, Iterator

from roost.common.claims import Allocations, Claim, ClaimState
from roost.common.resources import Writer
from roost.sched.claims.consumers import with_allocations
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.fleet.nodes import forget_node
from roost.sched.ledger.cache import Cache, Change
from roost.sched.ledger.records import ClaimRecord
from roost.sched.nova.db.api_reader import store_aggregates
from roost.sched.nova.db.computes import Compute, store_compute
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.snapshot import HostChanges, NovaSnapshot
from roost.sched.nova.decision.calls import RequestReader
from roost.sched.nova.decision.selection import Selector
from roost.sched.nova.decision.translation import NovaRequest
from roost.sched.nova.decision.variants import NovaPolicy
from roost.sched.nova.objects import DATA
from roost.sched.nova.trial.placement import PlacementChanges, PlacementFollower, Usage


class Mirror:
    """It changes only when it is told to, so it can lag behind what `hosts` and `placement` have read."""

    def __init__(self, nova: NovaConnections, *, in_bulk: bool = False) -> None:
        self.cache = Cache()
        self.reader = RequestReader(nova.conf, in_bulk=in_bulk)
        self.hosts, self.placement = NovaSnapshot(nova), PlacementFollower(nova.conf)
        self._policy = dataclasses.replace(self.reader.policy, alternates=0, learns=False)
        self._usage: dict[str, Usage] = {}
        self._replaced: dict[str, Compute] = {}
        self._rng = random.Random()

    def catch_up(self) -> None:
        self.apply_placement(self.placement.read())
        self.apply_hosts(self.hosts.read())

    def select(self, call: NovaRequest, now: float) -> list[str]:
        """Claim a host for each instance, in the caller's trial, and return the hosts' names. Raises `NoValidHost`."""
        answers = Selector(call, NovaPolicy(self._policy, self.hosts), "", now, self._rng).select(self.cache)
        return [chosen[DATA]["service_host"] for chosen, *_ in answers]

    def assume(self, consumer: str, allocations: Allocations) -> None:
        """Replace a consumer's allocations. Placement has accepted them, so they are not checked."""
        cache, old = self.cache, self.cache.claims.get(consumer)
        if known := {key: amounts for key, amounts in allocations.items() if key in cache.providers}:
            claim = with_allocations(cache, Claim(consumer, consumer, "", {}), known)
            new = ClaimRecord(claim, ClaimState.CLAIMED, writer=Writer.API)
            cache.changes.append(Change(ClaimRecord, consumer, old, new))
            cache.apply(ClaimRecord, consumer, new)
        elif old:
            advance(cache, ClaimEvent.DEALLOCATE, old)

    @contextlib.contextmanager
    def before_claims_on(self, nodes: Iterable[str]) -> Iterator[None]:
        """Inside the block, the NUMA cells and PCI pools of these nodes are as before the last reading."""
        computes = self.hosts.computes
        present = {key: computes[key] for key in nodes if key in self._replaced and key in computes}
        with self.cache.trial():
            try:
                for key, (compute, status) in present.items():
                    old = self._replaced[key]
                    computes[key] = compute._replace(numa_usage=old.numa_usage, pools=old.pools), status
                    self._store_host(key, frozenset())
                yield
            finally:
                computes.update(present)

    def apply_hosts(self, changes: HostChanges) -> None:
        before = self.hosts.api_db.hosts
        self._replaced = {
            key: self.hosts.computes[key][0] for key in changes.computes.keys() & self.hosts.computes.keys()
        }
        self.hosts.apply(changes)
        store_aggregates(self.cache, changes.api_db)
        for key, found in changes.computes.items():
            if found:
                self._store_host(key, before.get(found[0].host, frozenset()))
            else:
                forget_node(self.cache, key)
        self.cache.changes.clear()

    def apply_placement(self, changes: PlacementChanges) -> None:
        cache = self.cache
        for provider in filter(None, changes.providers.values()):
            cache.put(provider)
        for key, usage in changes.usage.items():
            before, self._usage[key] = self._usage.get(key, {}), usage
            for consumer in before.keys() | usage.keys():
                if before.get(consumer) != usage.get(consumer):
                    self._change(consumer, key, usage)
        for key, changed in changes.providers.items():
            if changed is None and key in cache.providers:
                forget_node(cache, key)
                cache.remove(cache.providers[key])
        for root in {each.root for each in changes.providers.values() if each} & self.hosts.computes.keys():
            self._store_host(root, frozenset())
        cache.changes.clear()

    def _change(self, consumer: str, provider: str, usage: Usage) -> None:
        old = self.cache.claims.get(consumer)
        others = {key: amounts for key, amounts in (old.claim.allocations if old else {}).items() if key != provider}
        self.assume(consumer, others | ({provider: usage[consumer]} if consumer in usage else {}))

    def _store_host(self, key: str, was_in: frozenset[str]) -> None:
        compute, status = self.hosts.computes[key]
        joined = self.hosts.api_db.hosts.get(compute.host, frozenset())
        store_compute(self.cache, compute, status, joined, was_in - joined, time.time())
