"""Turns a request into a shape, with what only the scheduler's configuration can supply."""

from dataclasses import replace
from functools import lru_cache

from oslo_config import cfg

from roost.common.options import Options
from roost.common.requests import Request
from roost.common.shape import Shape, parse_shape
from roost.sched.decision import pci_aliases

OPTIONS: list[Options] = [
    pci_aliases.OPTIONS,
    {
        "compute": [
            cfg.BoolOpt(
                "packing_host_numa_cells_allocation_strategy",
                default=False,
                help="Put a guest in the fullest NUMA cells of its node that have room, not in the emptiest.",
            )
        ]
    },
]


class Shaper:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._aliases = pci_aliases.Aliases(conf.pci.alias)
        self._packs: bool = conf.compute.packing_host_numa_cells_allocation_strategy
        self._completed = lru_cache(maxsize=1024)(self._complete)

    def shape_of(self, request: Request) -> Shape:
        """Equal requests get the same `Shape` object, so callers may use it as a cache key."""
        shape = parse_shape(request.resources, request.extra_specs, request.image_properties)
        return self._completed(shape) if shape.aliases or (shape.numa and self._packs) else shape

    def _complete(self, shape: Shape) -> Shape:
        # No extra spec can name a group with a colon, so these suffixes never collide with the user's.
        devices = [
            replace(self._aliases.group(name), suffix=f"{name}:{index}")
            for name, count in shape.aliases
            for index in range(count)
        ]
        numa = shape.numa and replace(shape.numa, packs=self._packs)
        return replace(shape, groups=(*shape.groups, *devices), numa=numa, aliases=())
