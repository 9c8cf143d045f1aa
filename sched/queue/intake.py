"""How requests join the queue and leave it. A conductor's request is first tried like any other."""

import hashlib
import math
import random
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from roost.common import wire
from roost.common.claims import PLAIN_TERMS
from roost.common.errors import NoValidHost, OverQuota, RoostError, Waiting, quoted
from roost.common.names import derive_id
from roost.common.requests import Explanation, Request, Selection
from roost.common.sharing.queue import WaitsFor
from roost.sched.claims import quotas
from roost.sched.claims.piecewise import PiecewiseRequest
from roost.sched.claims.reserve import claim_ids_of
from roost.sched.decision.policy import Policy
from roost.sched.decision.refusal import no_valid_host
from roost.sched.filters.isolation import TENANT_KEY
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import WaitingRequest
from roost.sched.queue.placer import Moment, Placer
from roost.sched.queue.preemption import preempt, release
from roost.sched.queue.screens import most_when_empty


class Intake:
    """One call of `select_destinations`."""

    def __init__(self, policy: Policy, request: Request, request_id: str, rng: random.Random) -> None:
        if request.queue or request.preempts:
            request = replace(request, claims=tuple(claim_ids_of(request, request_id)))
        self._policy = policy
        self._request = request
        self._request_id = request_id
        self._rng = rng
        self._pieces = PiecewiseRequest(policy, request, request_id, rng)

    def select(self, cache: Cache, now: float) -> list[list[Selection]] | RoostError | None:
        """As `PiecewiseRequest.reserve_piece`. The error is `Waiting` if the request is in the queue."""
        request, mark = self._request, len(cache.changes)
        known = next(filter(None, map(cache.line.of_claim.get, request.claims)), None) if cache.waiting else None
        if known and not known.ready and set(known.request.claims) == set(request.claims):
            return _waiting(WaitsFor.PREEMPTION if known.preempting else WaitsFor.ROOM, "it is in the queue")
        if not known and cache.quotas and not any(claim in cache.claims for claim in request.claims):
            quotas.check_priority(cache, request)
        try:
            result = self._pieces.reserve_piece(cache, now)
        except RoostError as error:
            cache.roll_back(mark)
            result = error.with_traceback(None)
        if result is None:
            return None
        cache.hosts.turn.is_over = lambda: False  # from here on, the job could not be run again
        if known:
            withdraw(cache, request.claims)
        if isinstance(result, NoValidHost | OverQuota) and (request.queue or request.preempts):
            return self._wait(Moment.of(cache, self._policy, now, self._rng), result, known)
        return result

    def _wait(self, moment: Moment, refusal: NoValidHost | OverQuota, known: WaitingRequest | None) -> RoostError:
        cache, request = moment.cache, replace(self._request, awaits_image=False, cautious=False, known_claims=None)
        if isinstance(refusal, OverQuota):
            if not (request.queue and quotas.can_wait_out(refusal)):
                return refusal
        elif refusal.explanation["never_fits"] or refusal.kwargs.get("provisional"):
            return refusal
        if not (request.queue or cache.preemptible):
            return refusal
        placer = Placer(moment, request, self._request_id)
        if request.queue and (impossible := _never_fits(placer, refusal)):
            return impossible
        waiting = _record_of(placer, self._request_id, known.since if known else _arrival(cache, request, moment.now))
        if not request.queue:
            evicts = preempt(placer, waiting)
            return _waiting(WaitsFor.PREEMPTION, "preemptible instances are being evicted") if evicts else refusal
        if full := _beyond_limits(cache, self._policy, request, waiting.size):
            return full
        cache.put(waiting)
        return _waiting(WaitsFor.QUOTA if isinstance(refusal, OverQuota) else WaitsFor.ROOM, refusal.message)


def _beyond_limits(cache: Cache, policy: Policy, request: Request, size: int) -> OverQuota | None:
    project, limit = request.project, policy.queue.max_waiting
    if (waiting := cache.line.instances_of[project]) + len(request.instances) > limit:
        return OverQuota(f"over quota: {limit} instances of the project {quoted(project)} may wait, and {waiting} do")
    if cache.line.bytes_of[project] + size > (most := policy.queue.max_waiting_bytes):
        return OverQuota(f"over quota: the waiting requests of a project may come to {most} bytes")
    return None


def withdraw(cache: Cache, claims: Sequence[str]) -> None:
    """What is left of a batch keeps its place. If it was preempting, it needs fewer victims, so it chooses again."""
    gone = set(claims)
    for old in {each.id: each for each in filter(None, map(cache.line.of_claim.get, claims))}.values():
        release(cache, old.id)
        kept = [pair for pair in zip(old.request.instances, old.request.claims, strict=True) if pair[1] not in gone]
        if kept:
            instances, left = zip(*kept, strict=True)
            request = replace(old.request, instances=instances, claims=left)
            cache.put(replace(old, request=request, preempting=False, ready=old.ready or not request.queue))
        else:
            cache.remove(old)


def _waiting(what: WaitsFor, why: str) -> Waiting:
    return Waiting(f"waits for {what}: {why.removeprefix('over quota: ')}", waits_for=what.value)


def _arrival(cache: Cache, request: Request, now: float) -> float:
    return min(request.waiting_since or math.inf, max(now, math.nextafter(cache.line.last_arrival, math.inf)))


def _never_fits(placer: Placer, refusal: NoValidHost | OverQuota) -> NoValidHost | None:
    """A refusal for quota has not been put to the nodes yet, and one of a batch does not say whether waiting helps."""
    count = len(placer.request.instances)
    if isinstance(refusal, OverQuota):
        decision = placer.decision()
        if not next(decision.fits(), None) and (error := no_valid_host(decision)).explanation["never_fits"]:
            return error
    if count == 1 or (most := most_when_empty(placer)) >= count:
        return None
    why = Explanation(len(placer.cache.nodes), (), (), never_fits=True)
    if isinstance(refusal, NoValidHost):
        why = replace(wire.parse(refusal.explanation, Explanation, "the explanation"), never_fits=True, placed=0)
    message = f"it can never fit: even an empty fleet has room for at most {most:.0f} of the {count} instances"
    return NoValidHost(message, explanation=wire.plain(why))


def _record_of(placer: Placer, request_id: str, since: float) -> WaitingRequest:
    request, cache = placer.request, placer.cache
    alike = replace(request, instances=(), claims=(), user="", terms=PLAIN_TERMS, waiting_since=None, queue=False)
    has_own_nodes = any(key.startswith(TENANT_KEY) for each in cache.aggregates.values() for key in each.metadata)
    constraints = replace(alike, resources={}, flavor="", project=request.project if has_own_nodes else "")
    size = len(msgspec.json.encode(request))
    key = derive_id("waiting", *request.claims)
    return WaitingRequest(key, request, request_id, since, placer.shape.totals, _hash(alike), _hash(constraints), size)


def _hash(request: Request) -> int:
    return int.from_bytes(hashlib.blake2b(msgspec.json.encode(request, order="sorted"), digest_size=6).digest())
