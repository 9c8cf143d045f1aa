"""The `query` hint: a condition on a node's attributes, in JSON, such as `[">=", "$free_ram_mb", 1024]`."""

import json
import operator
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from roost.common.errors import InvalidInput, quoted
from roost.sched.filters.attributes import attribute
from roost.sched.filters.base import Filter, Rule, always
from roost.sched.filters.hints import hint
from roost.sched.ledger.hosts import Follows, Hosts, HostState, Mask
from roost.sched.request import Ask

MAX_MARKS = 128
"""The most opening brackets and commas in a query. A new query runs on every node while other requests wait."""

Term = Callable[[HostState], Any]


def _comparison(holds: Callable[[Any, Any], Any]) -> Callable[[list[Any]], bool]:
    def compare(values: list[Any]) -> bool:
        try:
            return len(values) > 1 and all(holds(values[0], other) for other in values[1:])
        except TypeError:
            return False

    return compare


_OPERATORS: dict[str, Callable[[list[Any]], bool]] = {
    "=": _comparison(operator.eq),
    "<": _comparison(operator.lt),
    ">": _comparison(operator.gt),
    "<=": _comparison(operator.le),
    ">=": _comparison(operator.ge),
    "in": lambda values: len(values) > 1 and values[0] in values[1:],
    "not": lambda values: not all(values),
    "or": any,
    "and": all,
}


class JsonFilter(Filter):
    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        if not (text := hint(ask, "query")):
            return ()
        passes = hosts.where(("query", text), _parse(text), Follows.CLAIMS)
        return [Rule("query", passes, lambda host: "does not satisfy the query hint", always)]


@lru_cache(maxsize=256)
def _parse(text: str) -> Term:
    if text.count("[") + text.count("{") + text.count(",") > MAX_MARKS:
        raise InvalidInput(f"the query hint may have at most {MAX_MARKS} opening brackets and commas")
    try:
        query = json.loads(text)
    except ValueError as error:
        raise InvalidInput(f"the query hint is not JSON: {error}") from None
    if not isinstance(query, list):
        raise InvalidInput(f'the query hint must be a list such as [">=", "$free_ram_mb", 1024], not {quoted(text)}')
    return _term(query)


def _term(item: Any) -> Term:
    if isinstance(item, str) and item.startswith("$"):
        path = item[1:].replace(".", ":")
        return lambda host: attribute(host, path)
    if not isinstance(item, list):
        return lambda host: item
    if not item:
        return lambda host: True
    if not isinstance(item[0], str) or item[0] not in _OPERATORS:
        raise InvalidInput(f"the query hint has the operator {quoted(item[0])}; known are {' '.join(_OPERATORS)}")
    combine, terms = _OPERATORS[item[0]], [_term(each) for each in item[1:]]
    return lambda host: combine([term(host) for term in terms])
