"""Which nodes have which image."""

import heapq

from roost.common.context import Context, Role
from roost.common.guests import ImageView
from roost.common.resources import NodeFacts
from roost.sched.ledger.cache import Cache
from roost.sched.rpc import Methods

MAX_NODE_NAMES = 50_000
"""A page ends with the image that brings it to this many names of nodes."""


class ImageMethods(Methods):
    def get_images(self, context: Context, marker: str, limit: int) -> list[ImageView]:
        nodes = self._scheduler.loop.read(context, _nodes_with_images)
        names = heapq.nsmallest(limit, (n for n in set().union(*(f.images or () for _, f in nodes)) if n > marker))
        page, named = [], 0
        for name in names:
            holders = {node: facts for node, facts in nodes if facts.images and name in facts.images}
            aliases = {alias for facts in holders.values() for alias in (facts.images or {})[name]}
            kinds = {str(kind) for facts in holders.values() for kind in facts.kinds}
            shown = sorted(holders) if context.has(Role.AUDITOR) else []
            page.append(ImageView(name, sorted(aliases), sorted(kinds), len(holders), shown))
            if (named := named + len(holders)) >= MAX_NODE_NAMES:
                break
        return page


def _nodes_with_images(cache: Cache) -> list[tuple[str, NodeFacts]]:
    return [(cache.providers[key].name, node.facts) for key, node in cache.nodes.items() if node.facts.images]
