"""Listing, restoring and emptying the trash. The conductor stores nothing of it, and asks the agents each time."""

import functools
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context, Role
from roost.common.errors import Conflict, NotFound, RoostError, quoted
from roost.common.instances import InstanceState
from roost.common.names import DISK_GB
from roost.common.resources import Writer
from roost.common.trash import RestoredDisk, TrashEntry, TrashListing, UnaskedNodes
from roost.common.views import NodeState, NodeView
from roost.conductor.actions.instances import Instances
from roost.conductor.actions.many_agents import SILENT, ManyAgents, by_agent
from roost.conductor.actions.node_pages import all_nodes
from roost.conductor.state.instance import Instance, pool_of


class _Found(NamedTuple):
    entries: dict[str, TrashEntry]
    agents: dict[str, str]
    """For each entry, an agent that can reach it."""
    unasked: list[UnaskedNodes]
    nodes: dict[str, list[NodeView]]
    """By agent."""


class Trash:
    def __init__(
        self, instances: Instances, scheduler: SchedulerClient, agent: Callable[[str], AgentClient], many: ManyAgents
    ) -> None:
        self._instances = instances
        self._scheduler = scheduler
        self._agent = agent
        self._many = many

    def get_trash(self, context: Context, node: str | None = None) -> TrashListing:
        one = self._scheduler.get_node(context, node) if node else None
        found = self._ask(replace(context, role=Role.ADMIN), [one] if one else all_nodes(context, self._scheduler))
        entries = [e for e in found.entries.values() if not one or e.node_id == one.id or e.pool in one.pools]
        return TrashListing(sorted(entries, key=lambda entry: (entry.discarded_at, entry.id)), found.unasked)

    def restore_trash(self, context: Context, entry: str, instance: str | None = None) -> RestoredDisk:
        disk = self._find(context, [entry]).entries[entry]
        try:
            target = self._instances.find(context, instance or disk.instance)
        except NotFound:
            if instance:
                raise
            raise Conflict(f"its instance {quoted(disk.name)} no longer exists: {_use_another(disk)}") from None
        self._check_ready(context, disk, target, named=bool(instance))
        assert target.home and target.home.decision
        agent = self._agent(target.agent_of(target.home))
        replaced = agent.restore_trash(context, entry, target.home.decision, target.serial, target.name)
        return RestoredDisk(target.id, target.name, replaced)

    def empty_trash(self, context: Context, entries: Sequence[str]) -> list[TrashEntry]:
        found, keys = self._find(context, entries), dict[str, list[str]]()
        for key, agent in found.agents.items():
            keys.setdefault(agent, []).append(key)
        agents = {agent: found.nodes[agent] for agent in keys}
        answers = self._many.ask(agents, lambda agent: self._agent(agent).empty_trash(context, keys[agent]))
        if failure := next(filter(None, answers.values()), None):
            raise failure
        return list(found.entries.values())

    def _check_ready(self, context: Context, disk: TrashEntry, target: Instance, *, named: bool) -> None:
        """Raise, with the commands to run first, unless the instance can take the disk now."""
        name, home = quoted(target.name), target.home
        if target.state.busy or target.state is InstanceState.VERIFY:
            advice = "try again when that has ended" if target.state.busy else "confirm or revert its resize first"
            raise Conflict(f"{name} is in the state {target.state}: {advice}")
        if target.state is InstanceState.ERROR or not (home and home.decision):
            raise Conflict(f"{name} has no guest: {_use_another(disk)}")
        if pool_of(home) != (disk.pool or ""):
            where = f"the pool {pool_of(home)}" if pool_of(home) else "its node"
            raise Conflict(f"{name} has its disk on {where}: {_use_another(disk)}")
        if (node := self._scheduler.get_node(context, home.node)).state in SILENT:
            raise Conflict(f"{name} is on {node.name}, which is {node.state}: bring that back or evacuate it first")
        word = self._word_for(context, target)
        faults, steps = [], []
        if target.state is not InstanceState.STOPPED:
            faults.append("is running")
            steps.append(f"instance stop {word} --wait")
        too_small = 0 < home.decision.resources.get(DISK_GB, 0) < disk.disk_gb
        if too_small:  # before the migration, since a resize may move it
            faults.append(f"has a disk of less than {disk.disk_gb} GiB")
            steps += [f"instance resize {word} --disk {disk.disk_gb} --wait", f"instance confirm {word} --wait"]
        if disk.node_id and disk.node_id != home.node:
            faults.append(f"is on {node.name} while the entry is on {disk.node}")
            there = self._scheduler.get_node(context, disk.node_id)
            if there.state is NodeState.FENCED or there.disabled is not None:
                steps.append(f"node enable {_node_word(disk)}")
            steps.append(f"instance migrate {word} --node {_node_word(disk)} --wait")
        if steps:
            steps.append(f"trash restore {disk.id}" + f" --instance {word}" * named)
            commands = [f"roost {step}" for step in steps]
            raise Conflict(f"{name} {', and '.join(faults)}. Run: {' && '.join(commands)}", commands=commands)

    def _word_for(self, context: Context, instance: Instance) -> str:
        """What names the instance on a command line. Another project may have one of the same name."""
        with suppress(Conflict):
            if not instance.name.startswith("-") and self._instances.find(context, instance.name).id == instance.id:
                return shlex.quote(instance.name)
        return instance.id

    def _find(self, context: Context, entries: Sequence[str]) -> _Found:
        found = self._ask(context, all_nodes(context, self._scheduler), entries)
        if missing := [key for key in entries if key not in found.entries]:
            names = [name for each in found.unasked for name in each.nodes]
            unasked = f", unless on a node that could not be asked: {', '.join(names[:5])}" * bool(names)
            raise NotFound(f"the trash has no entry {missing[0]}{unasked}{' and others' * (len(names) > 5)}")
        return found

    def _ask(self, context: Context, nodes: Iterable[NodeView], entries: Sequence[str] = ()) -> _Found:
        found = _Found({}, {}, [], by_agent(nodes))
        names = {node.id: node.name for served in found.nodes.values() for node in served}
        is_reserved = functools.cache(lambda pool: not pool or self._is_written_by_agents(context, pool))
        answers = self._many.ask(found.nodes, lambda agent: self._agent(agent).get_trash(context, entries))
        for agent, answer in answers.items():
            if isinstance(answer, RoostError):  # an agent of the first release answers that it has no such method
                found.unasked.append(UnaskedNodes(sorted(node.name for node in found.nodes[agent]), answer.message))
                continue
            for each in (each for each in answer if each.id not in found.entries):  # a pool has several agents
                node_name = each.node_id and names.get(each.node_id, each.node_id)
                found.entries[each.id] = replace(each, node=node_name, reserved=is_reserved(each.pool))
                found.agents[each.id] = agent
        return found

    def _is_written_by_agents(self, context: Context, pool: str) -> bool:
        try:
            inventory = self._scheduler.get_pool(context, pool).inventories.get(DISK_GB)
        except NotFound:
            return False
        return inventory is not None and inventory.writer is Writer.AGENT


def _node_word(disk: TrashEntry) -> str:
    """What names the entry's node on a command line."""
    return shlex.quote(disk.node) if disk.node and not disk.node.startswith("-") else str(disk.node_id)


def _use_another(disk: TrashEntry) -> str:
    where = f"on the pool {disk.pool}" if disk.pool else f"on {disk.node} (--force-node {_node_word(disk)})"
    return (
        f"create an instance with a disk of at least {disk.disk_gb} GiB {where}, stop it, "
        f"and run: roost trash restore {disk.id} --instance NAME"
    )
