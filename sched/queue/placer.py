"""Real decisions for the instances of a waiting request, with no explanation of those that fail."""

import dataclasses
import random
from collections.abc import Collection

from roost.common.claims import Claim
from roost.common.requests import Group, GroupPolicy, Request
from roost.sched.budget import Budget
from roost.sched.claims.reserve import check_fence, reserve_fit
from roost.sched.decision.chooser import Chooser
from roost.sched.decision.policy import Policy
from roost.sched.decision.rank import Decision
from roost.sched.filters.capacity import is_pooled
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import Mask, served_by_agents
from roost.sched.request import Ask

_FINAL = ("in service", "affinity")
"""Rules that a node does not come to pass because claims leave it."""


def for_waiting_requests(policy: Policy) -> Policy:
    """The weighers learnt of the request when it arrived, and its conductor has no use for alternates."""
    return dataclasses.replace(policy, learns=False, alternates=0)


@dataclasses.dataclass(frozen=True)
class Moment:
    """All that a decision depends on, other than the request."""

    cache: Cache
    policy: Policy
    now: float
    rng: random.Random

    @classmethod
    def of(cls, cache: Cache, policy: Policy, now: float, rng: random.Random) -> "Moment":
        return cls(cache, for_waiting_requests(policy), now, rng)

    @property
    def serving(self) -> Mask:
        hosts = self.cache.hosts
        return served_by_agents(hosts) & (self.policy.in_service.serves_until(hosts) > self.now)


class Placer:
    """An instance is given by its index in the request. `ahead_of` is as in an `Ask`."""

    def __init__(self, moment: Moment, request: Request, request_id: str = "", ahead_of: Collection[str] = ()) -> None:
        self.moment = moment
        self.cache = moment.cache
        self.request = request
        self.shape = moment.policy.shape_of(request)
        self.ahead_of = ahead_of
        self.budget = Budget()
        self.indexes = [index for index, claim in enumerate(request.claims) if claim not in self.cache.claims]
        """The instances that have no reservation. Only some of a batch's may have lapsed."""
        self.amounts = {k: v for k, v in self.shape.totals.items() if not is_pooled(self.cache.hosts, k)}
        """What each instance takes from its node itself, whichever that is."""
        self._request_id = request_id

    @property
    def hard_group(self) -> Group | None:
        group = self.request.group
        return group if group and group.policy in (GroupPolicy.AFFINITY, GroupPolicy.ANTI_AFFINITY) else None

    def decision(self, index: int = 0) -> Decision:
        return Decision(self.cache.hosts, self.moment.policy, self.ask(index), served_by_agents(self.cache.hosts))

    def reserve_all(self, among: Mask | None = None) -> bool:
        """All or none. If it raises, the caller rolls the cache back."""
        mark = len(self.cache.changes)
        if len(self.reserve_some(self.indexes, among)) == len(self.indexes):
            return True
        self.cache.roll_back(mark)
        return False

    def reserve_some(self, indexes: Collection[int], among: Mask | None = None) -> dict[int, Claim]:
        """Reserve for these instances in turn, until one does not fit."""
        cache, policy, claims = self.cache, self.moment.policy, {}
        check_fence(cache, self.request)
        self.budget.forget_nodes()  # claims may have gone since the last call
        served = served_by_agents(cache.hosts)
        chooser = Chooser(cache, policy, served if among is None else served & among, is_batch=len(indexes) > 1)
        for index in indexes:
            if not (found := chooser.find(ask := self.ask(index))):
                break
            claims[index] = reserve_fit(policy, ask, *found[0], self.request.claims[index], self._request_id).claim
        return claims

    def ask(self, index: int = 0) -> Ask:
        moment, instance = self.moment, self.request.instances[index]
        held = self.cache.of_instance.get(instance, ())
        return Ask(self.request, self.shape, instance, moment.now, moment.rng, held, self.budget, self.ahead_of)


def fixed_reach(decision: Decision) -> Mask:
    """The nodes that pass the rules which depend on no claim."""
    mask = decision.among.copy()
    for rule in (rule for rule in decision.rules if not rule.ever):
        mask &= rule.passes
    return mask


def reach_when_cleared(decision: Decision, *, in_service: bool = True) -> Mask:
    """The nodes that could take an instance if their own claims left."""
    mask = decision.among.copy()
    for rule in decision.rules:
        is_final = rule.by_name or (in_service and rule.name in _FINAL)
        mask &= rule.passes if is_final or rule.ever is None else rule.passes | rule.ever()
    return mask
