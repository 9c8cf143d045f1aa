"""`select_destinations` on the cache: decide for each instance in turn, and reserve all or none."""

import itertools
import json
import random
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from roost.common.claims import PLAIN_TERMS, Claim, ClaimState
from roost.common.errors import Conflict, InvalidInput, NoValidHost
from roost.common.names import DISK_GB, derive_id
from roost.common.requests import Properties, Request, RequestBatch, Selection
from roost.common.resources import Writer
from roost.sched.budget import Budget
from roost.sched.claims import quotas
from roost.sched.claims.lifecycle import ClaimEvent, admit
from roost.sched.claims.notes import with_notes
from roost.sched.decision.chooser import Choices, Chooser
from roost.sched.decision.policy import Policy
from roost.sched.fitting.node import Fit
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState, served_by_agents
from roost.sched.ledger.records import ClaimRecord
from roost.sched.request import Ask

MAX_BATCH_TRIES = 20
MAX_IMAGE_BYTES = 2048
"""The limit on a claim's image properties. A claim travels in every snapshot, with hundreds of others."""


def select_destinations(
    cache: Cache,
    policy: Policy,
    request: Request,
    request_id: str,
    now: float,
    rng: random.Random,
    budget: Budget | None = None,
) -> list[list[Selection]]:
    """If this raises, nothing has changed."""
    mark = len(cache.changes)
    try:
        return list(reserve_each(cache, policy, request, request_id, now, rng, budget or Budget()))
    except Exception:
        cache.roll_back(mark)
        raise


def reserve_each(
    cache: Cache, policy: Policy, request: Request, request_id: str, now: float, rng: random.Random, budget: Budget
) -> Iterator[list[Selection]]:
    """Each instance's selections in turn. A claim id that is already in the ledger gets the same answer again."""
    shape = policy.shape_of(request)
    claim_ids = claim_ids_of(request, request_id)
    if request.known_claims is not None:
        _check_known(cache, request, request.known_claims)
    if cache.quotas:
        new = [key for key, claim in zip(request.instances, claim_ids, strict=True) if claim not in cache.claims]
        quotas.check_request(cache, request, shape.totals, new)
    chooser = Chooser(cache, policy, served_by_agents(cache.hosts), is_batch=len(claim_ids) > 1)
    for placed, (instance, claim_id) in enumerate(zip(request.instances, claim_ids, strict=True)):
        if record := cache.claims.get(claim_id):
            yield [_repeat(cache, record, instance)]
        else:
            ask = Ask(request, shape, instance, now, rng, cache.of_instance.get(instance, ()), budget)
            check_fence(cache, request)
            yield _reserve(cache, policy, ask, chooser.choose(ask, placed), claim_id, request_id)


def make_claim(claim_id: str, host: HostState, fit: Fit, ask: Ask, request_id: str) -> Claim:
    request, terms, pool, devices = ask.request, ask.request.terms, "", {}
    for key, amounts in fit.allocations.items():
        provider = host.cache.providers[key]
        if provider.root != host.id and DISK_GB in amounts:
            pool = provider.name
        elif provider.address:
            devices[key] = provider.address
    claim = Claim(
        claim_id,
        ask.instance,
        host.id,
        fit.allocations,
        project=request.project,
        user=request.user,
        request_id=request_id,
        flavor=request.flavor,
        image_properties=_within_budget(request.image_properties) if request.image_properties else {},
        zone=request.zone or "",
        group=request.group.id if request.group else None,
        pool=pool,
        cells=fit.cells,
        emulator_cpus=fit.emulator_cpus,
        devices=devices,
        copy_of=request.move.copy_of if request.move else None,
        ports=request.ports,
        terms=PLAIN_TERMS if terms == PLAIN_TERMS else replace(terms, since=terms.since or ask.now),
    )
    return with_notes(claim, host, ask)


def reserve_fit(policy: Policy, ask: Ask, host: HostState, fit: Fit, claim_id: str, request_id: str) -> ClaimRecord:
    claim = make_claim(claim_id, host, fit, ask, request_id)
    record = ClaimRecord(claim, epoch=host.cache.nodes[host.id].epoch, deadline=_deadline(host, policy))
    admit(host.cache, ClaimEvent.RESERVE_TO_MOVE if quotas.is_exempt(ask.request) else ClaimEvent.RESERVE, [record])
    return record


def selection_of(cache: Cache, record: ClaimRecord) -> Selection:
    claim = replace(record.claim, id=record.reported_id) if record.reported_id else record.claim
    name, agent = cache.providers[claim.node].name, cache.nodes[claim.node].agent
    return Selection(claim.id, claim.node, name, claim.allocations, agent, record.epoch, record.deadline, claim)


def _within_budget(properties: Properties) -> Properties:
    """All the image properties, or the shortest that fit in `MAX_IMAGE_BYTES`. Only a weigher reads them."""
    if len(json.dumps(properties)) <= MAX_IMAGE_BYTES:
        return properties
    sizes = sorted((len(json.dumps({key: value})), key) for key, value in properties.items())
    totals = itertools.accumulate(size for size, _ in sizes)
    return {key: properties[key] for (_, key), total in zip(sizes, totals, strict=True) if total <= MAX_IMAGE_BYTES}


def claim_ids_of(request: Request, request_id: str) -> Sequence[str]:
    if request.claims and len(request.claims) != len(request.instances):
        raise InvalidInput("claims must have one id for each of instances")
    for name, ids in (("instances", request.instances), ("claims", request.claims)):
        if len(set(ids)) < len(ids):
            raise InvalidInput(f"{name} has the same id twice")
    return request.claims or [derive_id("claim", request_id, instance) for instance in request.instances]


def _check_known(cache: Cache, request: Request, known: Sequence[str]) -> None:
    """A caller that does not know where its instance already runs must not be given a second place for it."""
    held = [cache.claims[claim.id] for key in request.instances for claim in cache.of_instance.get(key, ())]
    listed = {*known, *request.claims} if held else set()
    # A claim that a restored ledger has displaced may have the very id that is asked for, and is no repeat of it.
    unknown = [
        each
        for each in held
        if each.state is not ClaimState.RESERVED
        and (each.reported_id not in known if each.reported_id else each.id not in listed)
    ]
    if unknown:
        instances = sorted({record.claim.instance for record in unknown})
        raise Conflict(f"the instance also has the claim {unknown[0].id}", with_unknown_claims=instances)


def _repeat(cache: Cache, record: ClaimRecord, instance: str) -> Selection:
    if record.writer is not Writer.AGENT or record.claim.instance != instance:
        raise Conflict(f"the claim id {record.id} belongs to another instance")
    return selection_of(cache, record)


def check_fence(cache: Cache, request: Request) -> None:
    move = request.move
    if move and move.fenced and not (move.fenced in cache.nodes and cache.nodes[move.fenced].fenced):
        raise Conflict(f"node {move.fenced} is not fenced, so it cannot be evacuated")


def _reserve(
    cache: Cache, policy: Policy, ask: Ask, choices: Choices, claim_id: str, request_id: str
) -> list[Selection]:
    (host, fit), *alternates = choices
    record = reserve_fit(policy, ask, host, fit, claim_id, request_id)
    return [selection_of(cache, record), *(_alternate(claim_id, *each, policy) for each in alternates)]


def _alternate(claim_id: str, host: HostState, fit: Fit, policy: Policy) -> Selection:
    node = host.cache.nodes[host.id]
    return Selection(claim_id, host.id, host.name, fit.allocations, node.agent, node.epoch, _deadline(host, policy))


def _deadline(host: HostState, policy: Policy) -> float:
    cache = host.cache
    return cache.heartbeats[host.id].stamp + policy.reservation_intervals * cache.nodes[host.id].interval_s


def select_together(
    cache: Cache, policy: Policy, requests: RequestBatch, request_id: str, now: float, rng: random.Random
) -> list[Selection]:
    """Reserve a batch, all or none. If the rest cannot follow the first instance to its node, another node is tried.

    If this raises, nothing has changed.
    """
    if any(len(request.instances) != 1 for request in requests):
        raise InvalidInput("each of the requests must be for one instance")
    mark, refusals, budget = len(cache.changes), [], Budget()
    for _ in range(MAX_BATCH_TRIES):
        chosen: list[Selection] = []
        try:
            for request in requests:
                budget.forget_nodes()  # the requests differ in shape
                chosen.append(select_destinations(cache, policy, request, request_id, now, rng, budget)[0][0])
            return chosen
        except Exception as error:
            cache.roll_back(mark)
            if not isinstance(error, NoValidHost):
                raise
            refusals.append(error)
        if not chosen or budget.steps <= 0:
            break
        requests = (replace(requests[0], avoid=(*requests[0].avoid, chosen[0].node)), *requests[1:])
    if len(requests) == 1:
        raise refusals[0]
    raise NoValidHost(f"its group of {len(requests)} moves as one, and {refusals[0].message}", **refusals[0].kwargs)
