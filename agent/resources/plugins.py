"""Runs resource plug-ins, so that one that fails harms nothing else."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from oslo_config import cfg

from roost.agent.resources.base import ResourcePlugin
from roost.common import config, wire
from roost.common.claims import Claim
from roost.common.logs import Outage
from roost.common.names import check_class
from roost.common.options import Options
from roost.common.plugins import FAULTS, cause_of, load_plugin, one_line, starting
from roost.common.resources import Inventory, NodeSpec

LOG = logging.getLogger(__name__)

NAMESPACE = "roost.agent.resources"

OPTIONS: Options = {
    "agent": [
        cfg.ListOpt(
            "resource_plugins",
            default=["load"],
            help="Plug-ins that add inventory and stats to nodes, and test claims: bandwidth, cpu_performance, "
            "load, or one that you have installed.",
        )
    ]
}

_OPTION = "[agent] resource_plugins"


class _Answer(NamedTuple):
    inventories: dict[str, Inventory] = {}
    capabilities: dict[str, str] = {}
    metrics: dict[str, float] = {}


class Plugin:
    """One loaded plug-in."""

    def __init__(self, conf: cfg.ConfigOpts, name: str) -> None:
        create = load_plugin(NAMESPACE, name, ResourcePlugin, _OPTION)
        with starting(name, _OPTION):
            config.register(conf, create.options)
            self._plugin = create(conf)
        self.name = name
        self.machine_only = create.machine_only
        self._outage = Outage(LOG, f"the resource plug-in {name}")
        self._answers: dict[str, _Answer] = {}

    def survey(self, nodes: Sequence[NodeSpec]) -> None:
        """Poll the plug-in. If it fails for a node, keep the last inventory, which claims rely on, but no metrics."""
        answers, failure = {}, None
        for node in nodes:
            try:
                answers[node.id] = self._ask(node)
            except FAULTS as error:
                failure = failure or f"{node.name}: {cause_of(error)}"
                answers[node.id] = self._answers.get(node.id, _Answer())._replace(metrics={})
        self._answers = answers
        if failure:
            self._outage.failed(failure)
        else:
            self._outage.ended()

    def added_to(self, node: NodeSpec) -> NodeSpec:
        """Add the plug-in's inventories and capabilities, without overriding any that the node already has."""
        inventories, capabilities, _ = self._answers.get(node.id, _Answer())
        if inventories:
            node = replace(node, inventories=node.inventories | inventories | node.inventories)
        if capabilities:
            node = replace(node, facts=replace(node.facts, capabilities={**capabilities, **node.facts.capabilities}))
        return node

    def metrics(self, node: str) -> Mapping[str, float]:
        return self._answers[node].metrics if node in self._answers else {}

    def objection(self, node: NodeSpec, held: Collection[Claim], claim: Claim) -> str | None:
        try:
            reason = self._plugin.objection(node, held, claim)
        except FAULTS as error:
            return f"the resource plug-in {self.name} failed: {cause_of(error)}"
        return f"the resource plug-in {self.name} objects: {one_line(reason)}" if reason else None

    def _ask(self, node: NodeSpec) -> _Answer:
        """A malformed answer is caught here, since the scheduler would refuse the whole report for it."""
        inventories = wire.parse(dict(self._plugin.inventories(node)), dict[str, Inventory], "its inventories")
        stats = {
            key: value
            for key, value in self._plugin.stats(node).items()
            if isinstance(value, str) or math.isfinite(value)
        }
        stats = wire.parse(stats, dict[wire.Name, float | wire.Text], "its stats")
        return _Answer(
            {check_class(name): inventory for name, inventory in inventories.items() if inventory.total},
            {key: value for key, value in stats.items() if isinstance(value, str)},
            {key: value for key, value in stats.items() if not isinstance(value, str)},
        )


def load_plugins(conf: cfg.ConfigOpts) -> list[Plugin]:
    return [Plugin(conf, name) for name in dict.fromkeys(conf.agent.resource_plugins) if name]
