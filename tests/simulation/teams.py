"""Projects that compete: what they ask for, and the promises about quotas, waiting and preemption."""

from collections import Counter
from contextlib import suppress

from msgspec.structs import replace

from roost.common.context import Context
from roost.common.errors import OverQuota
from roost.common.instances import ENDED, Build, InstanceState, Operation
from roost.common.sharing.quotas import QuotaChange
from tests.simulation.chance import require

PROJECTS = ("red", "blue")
MAX_INSTANCES = 9
SMALL = {"VCPU": 2, "MEMORY_MB": 512}


def fields_of_build(chance):
    return {
        "project": chance.choice(PROJECTS),
        "queue": chance.random() < 0.6,
        "priority": chance.choice((0, 0, 0, 1)),
        "preemptible": chance.random() < 0.45,
        "time_limit": chance.choice((None, None, None, 5, 20)),
        "job": chance.random() < 0.3,
    }


def change_quota(world, conductor):
    chance = world.chance
    limits = {"VCPU": chance.choice((4, 8, 12, None)), "instances": chance.choice((2, 4, None))}
    change = QuotaChange(preemptible_limits=limits) if chance.random() < 0.2 else QuotaChange(limits)
    conductor.scheduler.change_quota(Context(), chance.choice((*PROJECTS, "*")), change)


class TeamPromises:
    """They are worked out afresh, without the code that they check."""

    def __init__(self, world):
        self._world = world
        self._quotas = {}
        self._evictions = set()
        self._evicted = set()
        self._earlier = set()
        """The instances that waited when the faults ended, and have not started since."""

    def database_restored(self):
        self._quotas = dict(self._world.storage.cache.quotas)
        self._evictions = set(self._world.storage.cache.evictions)

    def ledger_changed(self, cache):
        self._quotas = dict(cache.quotas)
        for key in sorted((cache.evictions.keys() - self._evictions) & cache.claims.keys()):
            self._world.chance.note("eviction ordered", key[:6])
            self._check_eviction(cache, cache.evictions[key])
        self._evictions = set(cache.evictions)

    def reserved(self, cache, new, claims):
        """Promise 8. The quota may have changed before or after the reservation, in the same commit."""
        instance = self._world.storage.instances.get(new.instance)
        is_build = instance and instance.operation is Operation.CREATE and instance.home is None
        is_resize = instance and instance.operation is Operation.RESIZE
        if not ((is_build or is_resize) and instance.attempt and instance.attempt.claim == new.id):
            return
        own = [c for c in claims if (c.project, c.terms.preemptible) == (new.project, new.terms.preemptible)]
        after, before = _use_of(own), _use_of([claim for claim in own if claim != new])
        for name in (name for name in after if after[name] > before[name]):
            limit = max(_limit(quotas, new, name) for quotas in (self._quotas, cache.quotas))
            require(after[name] <= limit, "a project is given more than its quota:", new.project, name, after[name])

    def instance_changed(self, old, new):
        if new.state is InstanceState.WAITING:
            require(new.placing.queue, "an instance waits that was not to:", new.name)
        if old and old.state is InstanceState.WAITING and new.state is InstanceState.SCHEDULING:
            self._world.chance.seen["wait ended"] += 1
            self._earlier.discard(new.id)
        if old and new.end and not old.end:
            if new.end.state is InstanceState.PREEMPTED:
                is_ordered = new.placing.preemptible and old.notice and new.id in self._evicted
                require(is_ordered, "an instance is evicted with no order or notice:", new.name)
            else:
                require(new.placing.time_limit or old.exited, "an instance is ended before its time:", new.name)
                require(new.placing.job or not old.exited, "an instance that is no job is ended:", new.name)
        if old and old.end and new.state in ENDED:
            self._world.chance.seen[str(new.state)] += 1

    def unsettled(self):
        storage = self._world.storage
        cache, in_line = storage.cache, [each for each in storage.instances.values() if each.in_line]
        queued = {claim for each in cache.waiting.values() for claim in each.request.claims}
        if queued != {each.attempt.claim for each in in_line}:
            return f"the queue has {sorted(queued)}, and {[each.name for each in in_line]} wait"
        if unfinished := [key for key, each in cache.waiting.items() if each.ready or each.preempting]:
            return f"the requests {unfinished} have not started"
        return None

    def check_no_starving(self):
        """Promise 10. Instances leave one by one, oldest first, while later and smaller requests want their room.

        That must start every request that waits, unless it would not start in an empty cloud either.
        """
        world, conductor = self._world, self._world.conductors["c1"]
        instances = world.storage.instances
        waiting = {key: each.placing for key, each in instances.items() if each.state is InstanceState.WAITING}
        preemptible = all(each.preemptible for each in waiting.values())  # any other request outranks those that are
        self._earlier = {key for key, each in waiting.items() if each.preemptible == preemptible}
        if world.chance.skew or not self._earlier:  # a clock that has jumped changes which request is later
            return
        for number in range(2 * MAX_INSTANCES * len(self._earlier)):
            backlog = sum(each.name.startswith("later") and each.in_line for each in instances.values())
            for copy in range(3 - backlog):
                build = Build(name=f"later{number}-{copy}", resources=SMALL, queue=True, priority=-(number % 2))
                build = replace(build, preemptible=preemptible)
                with suppress(OverQuota):
                    conductor.instances.build_instances(Context(f"req-{number}", PROJECTS[copy % 2]), build)
            world.settle()
            running = sorted((each for each in instances.values() if each.home), key=lambda each: each.held_since)
            self._delete(running[:1])
            if not self._earlier:
                world.chance.note("every wait ended")
                return
            if not running:
                break
        left = set(self._earlier)
        self._delete([each for key, each in instances.items() if key not in left])
        require(
            left == self._earlier, "later requests have starved", *(instances[k].name for k in left - self._earlier)
        )

    def _delete(self, instances):
        for each in (each for each in instances if not each.tombstoned):
            self._world.conductors["c1"].instances.delete_instance(Context(), each.id)
        self._world.settle()

    def _check_eviction(self, cache, eviction):
        """Nobody is evicted in vain: without the victims, the preemptor's nodes have room for it."""
        victim, hold = cache.claims[eviction.id].claim, cache.holds[eviction.for_request]
        self._evicted.add(victim.instance)
        require(victim.terms.preemptible, "an instance that is not preemptible is chosen:", victim.id)
        require(not any(claim.terms.preemptible for claim in hold.claims), "a preemptible instance preempts:", hold.id)
        if self._world.restores:  # a report in the same commit may have brought back a claim
            return
        staying = [each.claim for each in cache.claims.values() if each.id not in cache.evictions]
        for provider, name in {
            (key, name) for c in hold.claims for key, each in c.allocations.items() for name in each
        }:
            needs = Counter()
            for claim in (*staying, *hold.claims):
                needs[claim.instance] = max(needs[claim.instance], claim.allocations.get(provider, {}).get(name, 0))
            inventory = provider in cache.providers and cache.providers[provider].inventories.get(name)
            require(not inventory or needs.total() <= inventory.total, "an eviction is in vain:", victim.id, name)


def _use_of(claims):
    largest = {}
    for claim in claims:
        largest[claim.instance] = largest.get(claim.instance, Counter()) | Counter(claim.resources, instances=1)
    return sum(largest.values(), Counter())


def _limit(quotas, claim, name):
    field = "preemptible_limits" if claim.terms.preemptible else "limits"
    found = (getattr(quotas[key], field).get(name) for key in (claim.project, "*") if key in quotas)
    return next((limit for limit in found if limit is not None), float("inf"))
