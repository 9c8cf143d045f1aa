"""`select_destinations` on the cache: decide for each instance in turn, and reserve all or none."""

import contextlib
import itertools
import json
import random
from collections.abc import Sequence

from roost.common import wire
from roost.common.claims import Claim, ClaimState
from roost.common.errors import Conflict, InvalidInput, NoValidHost
from roost.common.names import DISK_GB, derive_id
from roost.common.requests import Properties, Request, Selection
from roost.common.resources import Writer
from roost.sched.ask import Ask
from roost.sched.cache import Cache
from roost.sched.decision import Decision
from roost.sched.fitting.node import Fit
from roost.sched.hosts import Hosts, HostState, Mask
from roost.sched.ledger.records import Holding
from roost.sched.policy import Policy
from roost.sched.refusal import explain

MAX_IMAGE_BYTES = 2048
"""Of the image properties that a claim keeps. It travels in every report, with hundreds of others."""


def select_destinations(
    cache: Cache, policy: Policy, request: Request, request_id: str, now: float, chance: random.Random
) -> list[list[Selection]]:
    """A claim id that the ledger holds gets the same answer again. If this raises, nothing has changed."""
    shape = policy.shape_of(request)
    claim_ids = _claim_ids(request, request_id)
    mark = len(cache.changes)
    answers: list[list[Selection]] = []
    try:
        for instance, claim_id in zip(request.instances, claim_ids, strict=True):
            if holding := cache.holdings.get(claim_id):
                answers.append([_repeat(cache, holding, instance)])
            else:
                ask = Ask(request, shape, instance, now, chance, cache.of_instance.get(instance, ()))
                answers.append(_reserve(cache, policy, ask, claim_id, request_id, len(answers)))
    except Exception:
        cache.roll_back(mark)
        raise
    return answers


def served_by_agents(hosts: Hosts) -> Mask:
    return hosts.where("has agent", lambda host: host.node is not None and bool(host.node.agent))


def choose(cache: Cache, policy: Policy, ask: Ask, among: Mask, placed: int = 0) -> Sequence[tuple[HostState, Fit]]:
    """The best node and its alternates. Raises `NoValidHost`, with the explanation, if there is none."""
    for weigher in policy.weighers:
        weigher.observe(cache.hosts, ask)
    copies_disk = bool(ask.request.move and ask.request.move.copy_of)
    with cache.lending(ask.instance, disk=not copies_disk) if ask.held else contextlib.nullcontext():
        decision = Decision(cache.hosts, policy, ask, among)
        if found := list(itertools.islice(decision.fits(), 1 + policy.alternates)):
            return found
        explanation = explain(decision, placed)
    raise NoValidHost(explanation.summary, explanation=wire.plain(explanation))


def make_claim(claim_id: str, host: HostState, fit: Fit, ask: Ask, request_id: str) -> Claim:
    request, pool, devices = ask.request, "", {}
    for key, amounts in fit.allocations.items():
        provider = host.cache.providers[key]
        if provider.root != host.id and DISK_GB in amounts:
            pool = provider.name
        elif provider.address:
            devices[key] = provider.address
    return Claim(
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
    )


def selection_of(cache: Cache, holding: Holding) -> Selection:
    claim = holding.claim
    name, agent = cache.providers[claim.node].name, cache.nodes[claim.node].agent
    return Selection(claim.id, claim.node, name, claim.allocations, agent, holding.epoch, holding.deadline, claim)


def _within_budget(properties: Properties) -> Properties:
    """The shortest, if there is no room for all. Only a weigher reads them."""
    if len(json.dumps(properties)) <= MAX_IMAGE_BYTES:
        return properties
    sizes = sorted((len(json.dumps({key: value})), key) for key, value in properties.items())
    totals = itertools.accumulate(size for size, _ in sizes)
    return {key: properties[key] for (_, key), total in zip(sizes, totals, strict=True) if total <= MAX_IMAGE_BYTES}


def _claim_ids(request: Request, request_id: str) -> Sequence[str]:
    if request.claims and len(request.claims) != len(request.instances):
        raise InvalidInput("claims must have one id for each of instances")
    for name, ids in (("instances", request.instances), ("claims", request.claims)):
        if len(set(ids)) < len(ids):
            raise InvalidInput(f"{name} has the same id twice")
    return request.claims or [derive_id("claim", request_id, instance) for instance in request.instances]


def _repeat(cache: Cache, holding: Holding, instance: str) -> Selection:
    if holding.writer is not Writer.AGENT or holding.claim.instance != instance:
        raise Conflict(f"the claim id {holding.id} belongs to another instance")
    return selection_of(cache, holding)


def _reserve(cache: Cache, policy: Policy, ask: Ask, claim_id: str, request_id: str, placed: int) -> list[Selection]:
    move = ask.request.move
    if move and move.fenced and not (move.fenced in cache.nodes and cache.nodes[move.fenced].fenced):
        raise Conflict(f"node {move.fenced} is not fenced, so it cannot be evacuated")
    (host, fit), *alternates = choose(cache, policy, ask, served_by_agents(cache.hosts), placed)
    claim = make_claim(claim_id, host, fit, ask, request_id)
    holding = Holding(claim, ClaimState.RESERVED, cache.nodes[host.id].epoch, deadline=_deadline(host, policy))
    cache.put(holding)
    return [selection_of(cache, holding), *(_alternate(claim_id, *each, policy) for each in alternates)]


def _alternate(claim_id: str, host: HostState, fit: Fit, policy: Policy) -> Selection:
    node = host.cache.nodes[host.id]
    return Selection(claim_id, host.id, host.name, fit.allocations, node.agent, node.epoch, _deadline(host, policy))


def _deadline(host: HostState, policy: Policy) -> float:
    cache = host.cache
    return cache.pulses[host.id].stamp + policy.reservation_intervals * cache.nodes[host.id].interval_s
