"""Reads all of the scheduler's nodes, a page at a time."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from roost.common.clients import PAGE, SchedulerClient
from roost.common.context import Context
from roost.common.resources import NodeSpec
from roost.common.views import NodeView

N = TypeVar("N", NodeView, NodeSpec)


def all_nodes(context: Context, scheduler: SchedulerClient) -> Iterator[NodeView]:
    return _all(context, scheduler.get_nodes)


def all_specs(context: Context, scheduler: SchedulerClient) -> Iterator[NodeSpec]:
    return _all(context, scheduler.get_node_specs)


def _all(context: Context, page_after: Callable[[Context, str], list[N]]) -> Iterator[N]:
    yield from (page := page_after(context, ""))
    while len(page) == PAGE:
        yield from (page := page_after(context, page[-1].id))
