"""`roost explain` and `roost capacity` for a request from Nova."""

import dataclasses
import random
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from roost.common.errors import NotFound, NoValidHost
from roost.common.insight import Bottleneck, Forecast, Headroom
from roost.common.names import derive_id
from roost.common.requests import Explanation
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.fleet.nodes import find_node
from roost.sched.insight.capacity.count import CapacityCount
from roost.sched.insight.explain import forecast
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.clone import clone_cache
from roost.sched.nova.db.computes import nova_nodes
from roost.sched.nova.decision import refusals
from roost.sched.nova.decision.groups import enrol_members
from roost.sched.nova.decision.selection import Selector
from roost.sched.nova.decision.translation import NovaRequest
from roost.sched.nova.decision.variants import NovaPolicy
from roost.sched.request import Ask


def explain_call(
    cache: Cache, rules: NovaPolicy, call: NovaRequest, now: float, top: int, node: str | None
) -> Forecast:
    """It changes the cache, which the caller rolls back."""
    _require_hosts(cache)
    enrol_members(cache, call)
    [instance], answers = call.request.instances, []
    if not call.spec.requested_destination.cell.uuid and (leaked := cache.claims.get(instance)):
        advance(cache, ClaimEvent.DEALLOCATE, leaked)
    asked_about = rules.variant_on(call, find_node(cache, node)).shape if node else None
    for policy in rules.variants(call, cache.hosts):
        ask = Ask(call.request, policy.shape_of(call.request), instance, now, random.Random(0))
        answers.append((forecast(cache, policy, ask, top, node), policy.shape))
    found = [answer for answer, _ in answers]
    best = next((each for each in found if each.fits), None) or max(found, key=_progress)
    standing = next((each.standing for each, shape in answers if shape is asked_about), best.standing)
    answer = replace(best, standing=standing)
    return _refused(answer, answer.refusal) if answer.refusal else answer


def as_batch(answer: Forecast, cache: Cache, rules: NovaPolicy, call: NovaRequest, count: int, now: float) -> Forecast:
    """The answer for a request that was for `count` servers, all or none, given the `answer` for one."""
    if count < 2 or not answer.fits:
        return answer
    instances = tuple(derive_id("trial", str(number)) for number in range(count))
    rules = dataclasses.replace(rules, policy=dataclasses.replace(rules.policy, learns=False, alternates=0))
    batch = call._replace(request=replace(call.request, instances=instances))
    try:
        Selector(batch, rules, "", now, random.Random(0)).select(cache)
    except NoValidHost as refusal:
        return _refused(replace(answer, fits=False, best=[], standing=None), refusals.explanation_of(refusal))
    return answer


def without_host_names(answer: Forecast) -> Forecast:
    """For a tenant, to whom Nova shows no host, and a fault only if it is why the server has failed."""
    server = answer.server and replace(answer.server, host=None)
    if server and server.state not in ("error", "deleted"):
        server = replace(server, fault=None, fault_at=None)
    if answer.refusal is None:
        return replace(answer, summary="it would find a host", best=[], server=server)
    summary = refusals.summary(answer.refusal, names_hosts=False)
    return replace(answer, summary=summary, refusal=replace(answer.refusal, nearest=()), server=server)


class NovaCount:
    """A `CapacityCount` of each variant. They share no host, so their counts add up."""

    def __init__(self, rules: NovaPolicy, call: NovaRequest, now: float) -> None:
        self._rules, self._call, self._now = rules, call, now
        self._counts: list[CapacityCount] = []
        self._variants = 1

    def count(self, cache: Cache) -> Iterator[None]:
        _require_hosts(cache)
        if self._call.request.group:
            cache = yield from clone_cache(cache)
            enrol_members(cache, self._call)
        variants = self._rules.variants(self._call, cache.hosts)
        self._variants = len(variants)
        for policy in variants:
            self._counts.append(CapacityCount(policy, self._call.request, self._now))
            yield from self._counts[-1].count(cache)

    def result(self) -> Headroom:
        found = [each.result() for each in self._counts]
        exact = len(found) == self._variants and all(each.exact for each in found)
        if found and all(each.refusal for each in found):
            return replace(max(found, key=_progress), exact=exact)
        stops = sum((Counter({stop.what: stop.nodes for stop in each.bottlenecks}) for each in found), Counter[str]())
        bottlenecks = [Bottleneck(*each) for each in stops.most_common()]
        return Headroom(
            sum(each.fits for each in found), exact, bottlenecks[0].what if stops else None, bottlenecks, None
        )


def _require_hosts(cache: Cache) -> None:
    if not nova_nodes(cache.hosts).any():
        raise NotFound(refusals.NO_HOSTS)


def _progress(answer: Forecast | Headroom) -> tuple[bool, int]:
    assert answer.refusal
    return refusals.progress(answer.refusal)


def _refused(answer: Forecast, why: Explanation) -> Forecast:
    summary = refusals.summary(why, names_hosts=True)
    return replace(answer, summary=summary, steps=why.steps, refusal=why, cause=refusals.cause_of(why))
