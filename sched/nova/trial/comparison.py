"""Compares nova-scheduler's answer to one call with Roost's, on the mirror."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from roost.common.errors import NoValidHost, RoostError
from roost.common.wire import View
from roost.sched.nova.db.computes import fact
from roost.sched.nova.decision import refusals
from roost.sched.nova.decision.translation import NovaRequest
from roost.sched.nova.objects import as_line
from roost.sched.nova.trial.mirror import Mirror
from roost.sched.nova.trial.outcomes import NovaAnswer, WatchedCall


class Comparison(View, frozen=True):
    at: float
    request_id: str
    servers: list[str]
    flavor: str
    verdict: str
    """`agree`, `unseen`, or a difference: `nova-refuses`, `roost-refuses` or `breaks-rule`."""
    why: str
    nova_hosts: list[str]
    roost_hosts: list[str]
    """Each is empty for a refusal. They may differ without a difference, as the two break ties in their own ways."""
    nova_s: float | None
    """From the call until its answer showed."""
    roost_s: float
    """The decision alone."""

    @property
    def differs(self) -> bool:
        return self.verdict not in ("agree", "unseen")


def compare(
    mirror: Mirror, watched: WatchedCall, earlier: Iterable[WatchedCall], later: Iterable[WatchedCall]
) -> Comparison:
    """The mirror was read a moment after the call came. `earlier` and `later` are the calls around it."""
    call, spec, now = watched.call, watched.spec, time.time() - (time.monotonic() - watched.call.at)
    with mirror.cache.trial():
        _rewind(mirror, watched, earlier, later)
        request, hosts, refusal, roost_s = _decide(mirror, watched, now)
        broken = _rule_broken(mirror, request, watched, now) if request and watched.nodes else ""
        if request and broken:
            _forget_deleted(mirror, watched)
            if broken := _rule_broken(mirror, request, watched, now):
                # nova-compute may have counted the guest's own pins and devices before the mirror was read.
                with mirror.before_claims_on(watched.nodes.values()):
                    broken = _rule_broken(mirror, request, watched, now) and broken
                    request, hosts, refusal, roost_s = _decide(mirror, watched, now)
            else:
                request, hosts, refusal, roost_s = _decide(mirror, watched, now)
    if watched.answer is NovaAnswer.UNSEEN:
        verdict, why = "unseen", "Nova's answer did not show in Placement or in the server's action log"
    elif watched.answer is NovaAnswer.REFUSED:
        verdict, why = ("agree", refusal) if refusal else ("nova-refuses", "its hosts pass every rule of Roost's")
    elif refusal:
        verdict, why = "roost-refuses", "; ".join(filter(None, [broken, refusal]))
    else:
        verdict, why = "breaks-rule" if broken else "agree", broken
    chosen = [_name(mirror, watched.nodes[each]) for each in watched.instances if each in watched.nodes]
    if spec.is_rebuild and watched.answer is NovaAnswer.PLACED:
        chosen = list(spec.force_hosts)
    nova_s = None if watched.answer is NovaAnswer.UNSEEN else max(0.0, watched.seen_at - call.at)
    servers, flavor = list(watched.instances), as_line(spec.flavor.name)
    return Comparison(now, call.request_id, servers, flavor, verdict, why, chosen, hosts, nova_s, roost_s)


def _rewind(mirror: Mirror, watched: WatchedCall, earlier: Iterable[WatchedCall], later: Iterable[WatchedCall]) -> None:
    """Restore the allocations as they were at the call. In doubt, assume what explains Nova's answer."""
    for other in earlier:
        if other.seen_at >= watched.call.at:
            _assume(mirror, other)
    for other in later:
        if watched.answer is not NovaAnswer.REFUSED:
            _take_back(mirror, other, even_on_source=False)
        elif other.answer is NovaAnswer.PLACED and other.seen_at <= watched.seen_at:
            _assume(mirror, other)
    _take_back(mirror, watched, even_on_source=True)


def _assume(mirror: Mirror, other: WatchedCall) -> None:
    for instance, allocations in other.allocations.items():
        mirror.assume(instance, allocations)


def _take_back(mirror: Mirror, other: WatchedCall, *, even_on_source: bool) -> None:
    for instance in () if other.spec.is_rebuild else other.instances:
        record = mirror.cache.claims.get(instance)
        if record and (even_on_source or _name(mirror, record.claim.node) not in other.spec.ignore_hosts):
            mirror.assume(instance, {})


def _decide(mirror: Mirror, watched: WatchedCall, now: float) -> tuple[NovaRequest | None, list[str], str, float]:
    """The request, and Roost's hosts or else its refusal, and its time."""
    request, start = None, time.perf_counter()
    try:
        request = mirror.reader.of_call(watched.call.arguments, watched.call.user)
        with mirror.cache.trial():
            return request, mirror.select(request, now), "", time.perf_counter() - start
    except NoValidHost as refusal:
        why = refusals.summary(refusals.explanation_of(refusal), names_hosts=True)
    except RoostError as error:
        request, why = None, error.message
    return request, [], why, time.perf_counter() - start


def _rule_broken(mirror: Mirror, call: NovaRequest, watched: WatchedCall, now: float) -> str:
    """Why Roost would reject one of Nova's chosen hosts, or "". Each is tried with the earlier ones claimed."""
    with mirror.cache.trial():
        for instance in (each for each in watched.instances if each in watched.nodes):
            node = watched.nodes[instance]
            try:
                mirror.select(call._replace(request=replace(call.request, instances=(instance,), force=(node,))), now)
            except NoValidHost as refusal:
                misses = (miss.reason for miss in refusals.explanation_of(refusal).nearest if miss.node == node)
                return f"Nova's choice, {_name(mirror, node)}, {next(misses, 'is not a host that Roost has read')}"
    return ""


def _forget_deleted(mirror: Mirror, watched: WatchedCall) -> None:
    """Take out the allocations that have gone from Nova's choices."""
    cache, gone = mirror.cache, set[str]()
    for node in set(watched.nodes.values()) & cache.hosts.by_id.keys():
        present = {consumer for key in cache.trees[node] for consumer in mirror.placement.usage_of(key)}
        gone |= {record.id for record in cache.on_node.members(node)} - present
    for consumer in gone:
        mirror.assume(consumer, {})


def _name(mirror: Mirror, node: str) -> str:
    host = mirror.cache.hosts.by_id.get(node)
    return (fact(host, "host") or host.name) if host else node
