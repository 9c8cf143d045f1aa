"""Quotas (rule 26). `check_limits` is the rule itself, which `admit` applies to what is really claimed.

`check_request` comes first, so that a refusal costs no decision and speaks of the whole batch. It also keeps the quota
that is held for a project's waiting requests: for those that are preempting, and of each class, for the first that
takes any. Without that, a stream of small requests would starve a large one.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from roost.common.errors import InvalidInput, OverQuota, quoted
from roost.common.names import check_class
from roost.common.requests import MAX_KEYS, Request
from roost.common.resources import Amounts
from roost.common.sharing.quotas import EVERY_PROJECT, INSTANCES, UNLIMITED, QuotaChange, QuotaRoom, QuotaView
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.projects import Account, largest_amounts
from roost.sched.ledger.records import Quota, WaitingRequest

_NONE = Quota("")


class Allowance(NamedTuple):
    """One limit of an account, and what stands against it."""

    account: Account
    name: str
    limit: int
    used: int
    held: int = 0
    """For waiting requests."""

    @property
    def left(self) -> int:
        return self.limit - self.used - self.held

    def __str__(self) -> str:
        project, preemptible = self.account
        quota = f"a {'preemptible ' * preemptible}quota of {self.limit} {self.name}"
        held = f", with {self.held} more held for its waiting requests" if self.held else ""
        return f"the project {quoted(project)} has {quota} and uses {self.used}{held}"

    def refusal(self, wanted: int) -> OverQuota:
        message = f"over quota: {self}, so it cannot have {wanted} more"
        return OverQuota(message, resource=self.name, limit=self.limit, used=self.used, wanted=wanted)


class Ahead(NamedTuple):
    """The waiting requests for which an account's quota is held."""

    preempting: Counter[str]
    """What those that are preempting will take."""
    first: dict[str, int]
    """For each limited class, the row of the first request that takes any. One that is above a limit holds nothing."""

    @classmethod
    def of(cls, cache: Cache, account: Account) -> "Ahead":
        line, limits, preempting = cache.line, limits_of(cache, account), Counter[str]()
        if account[0] not in line.instances_of or not limits:
            return cls(preempting, {})
        for each in line.preempting.values():
            if account_of(each.request) == account and not is_exempt(each.request):
                preempting.update(growth_of(cache, each.amounts, each.request.instances))
        places = line.places_of(account)
        for name, limit in limits.items():
            places = places.compress(line.total(name, places) <= limit)
        takers = {name: places.compress(line.total(name, places) > 0) for name in limits}
        return cls(preempting, {name: line.first_of(some) for name, some in takers.items() if len(some)})


def account_of(request: Request) -> Account:
    return request.project, request.terms.preemptible


def limits_of(cache: Cache, account: Account) -> Amounts:
    if not cache.quotas:
        return {}
    default, own = cache.quotas.get(EVERY_PROJECT, _NONE), cache.quotas.get(account[0], _NONE)
    merged = default.preemptible_limits | own.preemptible_limits if account[1] else default.limits | own.limits
    return {name: limit for name, limit in merged.items() if limit != UNLIMITED}


def is_exempt(request: Request) -> bool:
    return bool(request.move and (request.move.same_shape or request.move.fenced))


def check_limits(cache: Cache, account: Account, before: Amounts) -> None:
    """Raise if the account's use of some class has grown from `before`, and is now past its limit."""
    used = cache.projects.used.get(account, {})
    for name, limit in limits_of(cache, account).items():
        if used.get(name, 0) > max(limit, had := before.get(name, 0)):
            raise Allowance(account, name, limit, had).refusal(used[name] - had)


def check_request(
    cache: Cache, request: Request, amounts: Amounts, instances: Sequence[str], ahead: Ahead | None = None
) -> None:
    """Raise unless these instances of the request may each have the amounts. A lasting refusal is raised first."""
    if not (cache.quotas and instances) or is_exempt(request):
        return
    wanted = growth_of(cache, amounts, instances)
    if not _is_near(cache, account_of(request), wanted):
        return
    if short := [each for each in allowances(cache, request, wanted, ahead) if wanted[each.name] > each.left]:
        worst = next((each for each in short if wanted[each.name] > each.limit), short[0])
        raise worst.refusal(wanted[worst.name])


def check_priority(cache: Cache, request: Request) -> None:
    highest, asked = _max_priority(cache, request.project), request.terms.priority
    if highest is not None and asked > highest and not request.move:
        raise OverQuota(
            f"over quota: the project {quoted(request.project)} may use priorities up to {highest}, not {asked}"
        )


def can_wait_out(refusal: OverQuota) -> bool:
    """Whether the request would be within the limit if the project used nothing."""
    return "limit" in refusal.kwargs and bool(refusal.kwargs["wanted"] <= refusal.kwargs["limit"])


def growth_of(cache: Cache, amounts: Amounts, instances: Sequence[str]) -> Amounts:
    """By how much an account's use grows if each of these instances gets the amounts."""
    placed = [cache.of_instance[key] for key in instances if key in cache.of_instance]
    new = len(instances) - len(placed)
    growth = {name: amount * new for name, amount in (amounts | {INSTANCES: 1}).items()}
    for has in map(largest_amounts, placed):
        for name, amount in amounts.items():
            growth[name] += max(0, amount - has.get(name, 0))
    return {name: amount for name, amount in growth.items() if amount}


def allowances(cache: Cache, request: Request, wanted: Amounts, ahead: Ahead | None = None) -> list[Allowance]:
    """The limits on what is wanted. Quota is held against a request only for those that come before it."""
    account, line = account_of(request), cache.line
    if not (limits := {name: limit for name, limit in limits_of(cache, account).items() if name in wanted}):
        return []
    ahead, used = ahead or Ahead.of(cache, account), cache.projects.used.get(account, {})
    own = line.of_claim.get(request.claims[0]) if request.claims else None
    rank = -request.terms.priority, own.since if own else request.waiting_since or math.inf
    held = ahead.preempting.copy()
    for name, place in ahead.first.items():
        if (first := line.at(place)) is not own and (-first.request.terms.priority, first.since) <= rank:
            held[name] += len(first.request.instances) * first.amounts.get(name, 1)
    return [Allowance(account, name, limit, used.get(name, 0), held[name]) for name, limit in limits.items()]


def mark_over_quota(cache: Cache, account: Account) -> None:
    """Note which of the account's waiting requests `check_request` would refuse."""
    line, limits, used = cache.line, limits_of(cache, account), cache.projects.used.get(account, {})
    is_near = account in line.wanted and _is_near(cache, account, {})
    if not (is_near or account in line.near_quota):
        return
    (line.near_quota.add if is_near else line.near_quota.discard)(account)
    places = line.places_of(account)
    over = np.zeros(len(places), np.bool_)
    if is_near:
        held, firsts = Ahead.of(cache, account)
        for name, limit in limits.items():
            totals = line.total(name, places)
            ahead = totals[places == firsts[name]].item() * (places != firsts[name]) if name in firsts else 0
            over |= (totals > 0) & (totals + ahead > limit - used.get(name, 0) - held[name])
    line.untried[places] |= line.over_quota[places] & ~over
    line.over_quota[places] = over


def preempting_past_limits(cache: Cache, requests: Sequence[WaitingRequest]) -> set[str]:
    """Those of these preemptors that a lowered quota would refuse, after the ones before them had started."""
    promised: dict[Account, Counter[str]] = {}
    refused = set()
    for each in (each for each in requests if cache.quotas and not is_exempt(each.request)):
        account, growth = account_of(each.request), growth_of(cache, each.amounts, each.request.instances)
        used, limits = (
            promised.setdefault(account, Counter(cache.projects.used.get(account))),
            limits_of(cache, account),
        )
        if any(used[name] + amount > limits.get(name, math.inf) for name, amount in growth.items()):
            refused.add(each.id)
        else:
            used.update(growth)
    return refused


def room_in_quota(cache: Cache, request: Request, amounts: Amounts) -> QuotaRoom | None:
    each = amounts | {INSTANCES: 1}
    tightest = min(allowances(cache, request, each), key=lambda limit: limit.left // each[limit.name], default=None)
    return QuotaRoom(request.project, max(0, tightest.left // each[tightest.name]), str(tightest)) if tightest else None


def change_quota(cache: Cache, project: str, change: QuotaChange) -> None:
    old = cache.quotas.get(project, Quota(project))
    kept = None if change.unset_max_priority else old.max_priority
    new = replace(
        old,
        limits=_changed(old.limits, change.limits),
        preemptible_limits=_changed(old.preemptible_limits, change.preemptible_limits),
        max_priority=kept if change.max_priority is None else change.max_priority,
    )
    if new == Quota(project):
        cache.remove(new)
    else:
        cache.put(new)


def quota_view(cache: Cache, project: str) -> QuotaView:
    def limits_and_use(preemptible: bool) -> tuple[Amounts, Amounts]:
        limits = limits_of(cache, (project, preemptible))
        return limits, dict.fromkeys(limits, 0) | cache.projects.used.get((project, preemptible), {})

    return QuotaView(project, *limits_and_use(False), *limits_and_use(True), _max_priority(cache, project))


def _is_near(cache: Cache, account: Account, more: Amounts) -> bool:
    """Whether the account would pass a limit if it got this much more, and all that it waits for."""
    used, waiting = cache.projects.used.get(account, {}), cache.line.wanted.get(account) or Amounts()
    return any(used.get(k, 0) + waiting.get(k, 0) + more.get(k, 0) > n for k, n in limits_of(cache, account).items())


def _max_priority(cache: Cache, project: str) -> int | None:
    own = cache.quotas.get(project, _NONE).max_priority
    return cache.quotas.get(EVERY_PROJECT, _NONE).max_priority if own is None else own


def _changed(limits: Amounts, changes: dict[str, int | None] | None) -> Amounts:
    if changes is None:
        return {}
    for name in changes.keys() - {INSTANCES}:
        check_class(name)
    merged = {name: limit for name, limit in (limits | changes).items() if limit is not None}
    if len(merged) > MAX_KEYS:
        raise InvalidInput(f"a quota may have at most {MAX_KEYS} limits")
    return merged
