"""The queue on a bare cache. The test is the conductor, and keeps the clock."""

from msgspec.structs import replace

from roost.common import wire
from roost.common.errors import RoostError, Waiting
from roost.common.requests import Request
from roost.common.sharing.quotas import QuotaChange
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.claims.quotas import change_quota
from roost.sched.ledger.store import check_loadable
from roost.sched.queue.dispatcher import Dispatcher
from roost.sched.queue.intake import Intake, withdraw
from roost.sched.queue.placer import Moment
from roost.sched.queue.views import QueueView
from tests.rig.ledger import Ledger, new_id


def nodes_of(*sizes, **more):
    return {"nodes": [{"name": "ABCDEFGH"[n], "resources": {"VCPU": size}, **more} for n, size in enumerate(sizes)]}


class QueuedLedger(Ledger):
    """Requests have names. It never tries all of them again unasked, so a missed opening shows."""

    def __init__(self, fleet, settings=None, **queue):
        queue = {"order": "arrival", **queue}
        super().__init__(fleet, {"DEFAULT": {"service_down_time": 1e12}, "queue": queue, **(settings or {})})
        self.dispatcher = Dispatcher(lambda: self.policy, self.chance, retry_s=1e12)
        self.requests = {}
        self.refusals = {}

    def ask(self, name, shape, count=1, *, priority=0, limit=None, preemptible=False, queue=True, **fields):
        """Returns whether it has started. `shape` is amounts, or a number of VCPU."""
        keys = [new_id() for _ in range(count)]
        data = {
            "instances": keys,
            "claims": keys,
            "resources": {"VCPU": shape} if isinstance(shape, int) else shape,
            "terms": {"priority": priority, "time_limit": limit, "preemptible": preemptible},
            "queue": queue,
            "preempts": not preemptible,
            "project": "red",
        }
        self.requests[name] = wire.parse(data | fields, Request, "the request")
        self.now += 1e-3
        self._select(name)
        self.settle()
        if name in self.refusals:
            raise self.refusals[name]
        return name in self.running

    def end(self, *names):
        for name in names:
            withdraw(self.cache, self.requests[name].claims)
            for claim in filter(None, map(self.cache.claims.get, self.requests[name].claims)):
                advance(self.cache, ClaimEvent.REPORT_GONE, claim)
        self.settle()

    def evict(self):
        for key in list(self.cache.evictions):
            advance(self.cache, ClaimEvent.REPORT_GONE, self.cache.claims[key])
        self.settle()

    def quota(self, project, **limits):
        change_quota(self.cache, project, QuotaChange(limits))
        self.settle()

    def disable(self, node, reason="off"):
        self.cache.put(replace(self.host(node).node, disabled=reason))
        self.settle()

    def settle(self):
        """The passes that follow a change, and the thorough one of the next second."""
        for is_thorough in (False, True):
            while self.cache.changes or (is_thorough and self.dispatcher.is_due(self.cache, self.now)):
                is_thorough = False
                self.dispatcher.run(self.cache, self.now)
                check_loadable(self.cache.changes)
                self.cache.changes.clear()
                for waiting in list(self.cache.line.ready.values()):
                    self._select(self._name_of(waiting.request.claims[0]))

    @property
    def running(self):
        return {name for name, each in self.requests.items() if any(key in self.cache.claims for key in each.claims)}

    @property
    def waiting(self):
        return [self._name_of(each.instance) for each in self.view().entries(None, 0, 1000)]

    @property
    def victims(self):
        return {self._name_of(key) for key, each in self.cache.evictions.items() if not each.abandoned}

    def node_of(self, name):
        return self.cache.providers[self.cache.claims[self.requests[name].claims[0]].claim.node].name

    def place_of(self, name):
        with self.cache.trial():
            return self.view().place_of(self.cache.line.of_claim[self.requests[name].claims[0]])

    def view(self):
        return QueueView(Moment.of(self.cache, self.policy, self.now, self.chance))

    def _select(self, name):
        try:
            answer = Intake(self.policy, self.requests[name], f"req-{name}", self.chance).select(self.cache, self.now)
        except RoostError as error:
            answer = error
        if isinstance(answer, RoostError) and not isinstance(answer, Waiting):
            self.refusals[name] = answer

    def _name_of(self, claim):
        return next(name for name, each in self.requests.items() if claim in each.claims)
