"""A shape: amounts, extra specs and image properties, parsed into what a node must have."""

from roost.common.shape.model import Affinity, GuestCell, Layout, Need, Pages, RequestGroup, Shape, Threads
from roost.common.shape.parsing import MAX_GROUPS, parse_shape
from roost.common.shape.values import as_text

__all__ = [
    "MAX_GROUPS",
    "Affinity",
    "GuestCell",
    "Layout",
    "Need",
    "Pages",
    "RequestGroup",
    "Shape",
    "Threads",
    "as_text",
    "parse_shape",
]
