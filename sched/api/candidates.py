"""Allocation candidates: the query as a shape, and the answer in each microversion's form."""

import re
from collections.abc import Collection
from typing import Any

from roost.common.errors import InvalidInput, quoted
from roost.common.http.routing import Routes
from roost.common.resources import Amounts
from roost.common.shape import MAX_GROUPS, Need, RequestGroup, Shape
from roost.sched.api import codes
from roost.sched.api.call import READERS, Call, Reply
from roost.sched.api.candidate_search import Search
from roost.sched.api.query import Query
from roost.sched.fitting.tree import Assignment
from roost.sched.ledger.records import Provider

ROUTES = Routes()

INCOMPLETE = "Roost-Incomplete"
"""The response header that says that the search budget, and not the caller's limit, cut the list short."""

_OF_REQUEST = {"limit": 16, "group_policy": 25, "root_required": 35, "same_subtree": 36}
_OF_GROUP = {"resources": 10, "required": 17, "member_of": 21, "in_tree": 31}
_GROUP_KEY = re.compile(rf"({'|'.join(_OF_GROUP)})([a-zA-Z0-9_-]{{0,64}})")
_NUMBER = re.compile(r"[1-9][0-9]*")


@ROUTES.on("GET", "/allocation_candidates", READERS, since=10)
def list_candidates(call: Call) -> Reply:
    query = Query(call.request.query_string, call.version)
    shape = _shape(query)
    search = Search(call, shape, _limit(query))
    search.run()
    version, asked = call.version, shape.totals
    body = {
        "allocation_requests": call.in_pieces(search.found, lambda some: [_request(each, version) for each in some]),
        "provider_summaries": call.in_pieces(
            _involved(search, version),
            lambda some: {each.id: _summary(each, search.used.get(each.id, {}), asked, version) for each in some},
        ),
    }
    return Reply(body, headers={} if search.complete else {INCOMPLETE: "true"})


def _limit(query: Query) -> int | None:
    text = query.first("limit")
    if text is not None and not _NUMBER.fullmatch(text):
        raise InvalidInput(f"limit must be a whole number above 0, not {quoted(text)}")
    return int(text[:18]) if text else None


def _shape(query: Query) -> Shape:
    since = _OF_REQUEST | _OF_GROUP
    suffixes: dict[str, None] = {}
    for match in filter(None, map(_GROUP_KEY.fullmatch, query.values)):
        suffixes[match[2]] = None
        since[match[0]] = max(_OF_GROUP[match[1]], 0 if not match[2] else 25 if _NUMBER.fullmatch(match[2]) else 33)
    query.allow(since)
    if len(suffixes) > MAX_GROUPS:
        raise InvalidInput(f"a query may have at most {MAX_GROUPS} request groups")
    root_traits, subtrees = _root_traits(query), _subtrees(query)
    groups = tuple(_group(query, suffix) for suffix in suffixes)
    _check_groups(groups, subtrees, query.version)
    policy = query.first("group_policy")
    if policy not in ("none", "isolate") and (policy is not None or sum(map(bool, suffixes)) > 1):
        raise InvalidInput("group_policy must be none or isolate, and is required with more than one named group")
    return Shape(groups, isolate=policy == "isolate", root_traits=root_traits, same_subtree=subtrees)


def _group(query: Query, suffix: str) -> RequestGroup:
    traits = query.traits(f"required{suffix}")
    _check_possible(traits, f"required{suffix}", codes.UNDEFINED)
    amounts, aggregates = query.amounts(f"resources{suffix}"), query.aggregates(f"member_of{suffix}")
    return RequestGroup(suffix, amounts, traits, aggregates, query.uuid(f"in_tree{suffix}"))


def _root_traits(query: Query) -> Need:
    values = query.values.get("root_required", [])
    if len(values) > 1:
        raise InvalidInput("root_required may be given only once", placement_code=codes.QUERY_DUPLICATE_KEY)
    if values and values[0].startswith("in:"):
        raise InvalidInput("root_required does not take in:")
    traits = query.traits("root_required")
    _check_possible(traits, "root_required", codes.QUERY_BAD_VALUE)
    return traits


def _check_possible(traits: Need, key: str, code: str) -> None:
    for choices in traits.any_of:
        if choices <= traits.none_of:
            raise InvalidInput(f"{key} both requires and forbids {quoted(min(choices))}", placement_code=code)


def _subtrees(query: Query) -> tuple[frozenset[str], ...]:
    subtrees = tuple(frozenset(map(str.strip, value.split(","))) for value in query.values.get("same_subtree", ()))
    if any("" in suffixes for suffixes in subtrees):
        raise InvalidInput("same_subtree has an empty suffix", placement_code=codes.QUERY_BAD_VALUE)
    return subtrees


def _check_groups(groups: Collection[RequestGroup], subtrees: Collection[frozenset[str]], version: int) -> None:
    missing, bad = (codes.QUERY_MISSING_VALUE, codes.QUERY_BAD_VALUE) if version >= 36 else (codes.UNDEFINED,) * 2
    if not any(group.resources for group in groups):
        raise InvalidInput("the query asks for no resources: add one like resources=VCPU:1", placement_code=missing)
    tied = {suffix for suffixes in subtrees for suffix in suffixes}
    for group in groups:
        if not group.resources and group.suffix not in tied:
            raise InvalidInput(
                f"resources{group.suffix} is missing; only a group that same_subtree names can do without",
                placement_code=bad,
            )
    if unknown := tied - {group.suffix for group in groups}:
        raise InvalidInput(f"same_subtree names {quoted(min(unknown))}, which is no group's suffix", placement_code=bad)


def _request(assignment: Assignment, version: int) -> dict[str, Any]:
    shares = assignment.allocations.items()
    if version < 12:
        return {"allocations": [{"resource_provider": {"uuid": key}, "resources": amounts} for key, amounts in shares]}
    allocations = {key: {"resources": amounts} for key, amounts in shares}
    if version < 34:
        return {"allocations": allocations}
    return {"allocations": allocations, "mappings": assignment.mappings}


def _involved(search: Search, version: int) -> list[Provider]:
    """The providers that candidates allocate from, and from 1.29 on their whole trees."""
    serving = {key: search.providers[key] for each in search.found for key in each.allocations}
    if version < 29:
        return list(serving.values())
    roots = {provider.root for provider in serving.values()}
    return [provider for provider in search.providers.values() if provider.root in roots]


def _summary(provider: Provider, used: Amounts, asked: Collection[str], version: int) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "resources": {
            name: {"capacity": inventory.capacity, "used": used.get(name, 0)}
            for name, inventory in provider.inventories.items()
            if version >= 27 or name in asked
        }
    }
    if version >= 17:
        summary["traits"] = list(provider.traits)
    if version >= 29:
        summary["parent_provider_uuid"], summary["root_provider_uuid"] = provider.parent, provider.root
    return summary
