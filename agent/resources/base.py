"""The agent's half of a resource plug-in."""

from collections.abc import Collection, Mapping
from typing import ClassVar

from oslo_config import cfg

from roost.common.claims import Claim
from roost.common.options import Options
from roost.common.resources import Inventory, NodeSpec


class ResourcePlugin:
    """Override any of the three methods. Each must be quick, and `objection` may run concurrently with the others."""

    options: ClassVar[Options] = {}
    machine_only: ClassVar[bool] = False
    """If true, the plug-in is called only for the agent's own machine, not for fleet or bare-metal nodes."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        """Raise `InvalidInput` for a bad option. A reload makes a new object."""
        self.conf = conf

    def inventories(self, node: NodeSpec) -> Mapping[str, Inventory]:
        """What the node has beyond what its driver describes, by resource class."""
        return {}

    def stats(self, node: NodeSpec) -> Mapping[str, float | str]:
        """Numbers become metrics, sent with the next snapshot. Strings become capabilities, reported at once."""
        return {}

    def objection(self, node: NodeSpec, held: Collection[Claim], claim: Claim) -> str | None:
        """Why the node must refuse a claim that it has room for, or None."""
        return None
