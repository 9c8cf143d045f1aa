"""Loads provider.yaml and the resource plug-ins from one configuration, and applies them to the driver's nodes."""

from collections.abc import Collection, Sequence

from oslo_config import cfg

from roost.agent.discovery import pci
from roost.agent.resources import plugins, provider_config
from roost.common.claims import Claim
from roost.common.options import Options
from roost.common.resources import NodeSpec

OPTIONS: list[Options] = [plugins.OPTIONS, provider_config.OPTIONS]


class NodeExtensions:
    """If sources define the same resource class, the driver overrides provider.yaml, which overrides plug-ins."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.described: list[NodeSpec] = []
        """The nodes as the driver last described them."""
        self._conf = conf
        self._providers = provider_config.read_provider_config(conf)
        self._plugins = plugins.load_plugins(conf)
        self._machine: str | None = None
        self._machine_at: int | None = None
        self._configured: list[NodeSpec] = []

    def prepare(self, machine: str, described: Sequence[NodeSpec]) -> None:
        """`machine` is this machine's id as a node. Raises `InvalidInput` if provider.yaml contradicts the nodes."""
        self._providers.check(described)
        self._machine = machine
        self._configure(list(described))

    def added_to(self, described: Sequence[NodeSpec]) -> list[NodeSpec]:
        """Nodes that are unchanged come back as the same objects, which makes them quick to compare."""
        if (described := list(described)) != self.described:
            self._configure(described)
        self.described = described
        nodes = list(self._configured)
        machine = [] if self._machine_at is None else [self._machine_at]
        for plugin in self._plugins:
            places = machine if plugin.machine_only else range(len(nodes))
            plugin.survey([nodes[at] for at in places])
            for at in places:
                nodes[at] = plugin.added_to(nodes[at])
        return nodes

    def metrics(self, node: str) -> dict[str, float]:
        return {name: value for plugin in self._plugins for name, value in plugin.metrics(node).items()}

    def objection(self, node: NodeSpec, held: Collection[Claim], claim: Claim) -> str | None:
        here = node.id == self._machine
        reasons = (plugin.objection(node, held, claim) for plugin in self._plugins if here or not plugin.machine_only)
        return (pci.overlap(self._conf, held, claim) if here else None) or next(filter(None, reasons), None)

    def _configure(self, described: list[NodeSpec]) -> None:
        self._configured = [self._providers.added_to(node) for node in described]
        self._machine_at = next((at for at, node in enumerate(described) if node.id == self._machine), None)
        self.described = described
