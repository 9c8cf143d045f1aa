"""Replays outages of nodes through the real scheduler, conductor and agents, in one thread and in simulated time.

The file is a CSV, plain or gzipped, with the columns `at`, `downtime` (both in seconds) and `node` (cn-1, cn-2, ...).
It prints how long instances were down, and how often a recovery was held. Options have their shipped defaults.
"""

import argparse
import csv
import gzip
import heapq
import itertools
import math
import statistics
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from bench.timing import p99
from roost.agent.drivers.simulated.driver import FACTS
from roost.agent.fleet_file import parse_fleet
from roost.common.context import Context
from roost.common.instances import Build
from roost.common.names import derive_id
from roost.common.packages import classes_of
from roost.common.planning.recovery import RecoveryState
from roost.conductor import service
from roost.conductor.engine.ledger_watcher import WAKE_ALL_EVERY, Watcher
from roost.conductor.recovery.brake import BRAKE_HOLDS, RATE_LIMIT_HOLDS
from roost.conductor.recovery.cases import HOUR_S
from roost.conductor.recovery.recoverer import LONGEST_RETRY_S
from roost.conductor.recovery.settings import RecoverySettings
from roost.conductor.state.instance_rows import PARKED
from roost.sched import rpc
from roost.sched.decision.policy import load_policy
from roost.sched.ledger.records import Heartbeat
from roost.sched.loop import batches
from roost.sched.loop.metrics import Metrics
from tests.rig.ledger import configured
from tests.simulation import control, machines
from tests.simulation.broken_rules import Rules
from tests.simulation.chance import Chance, require
from tests.simulation.hardware import Hardware, key_of
from tests.simulation.network import Network
from tests.simulation.storage import MemoryStorage
from tests.simulation.world import World

SLOTS = 8
FULL = 0.75
FENCE_S = 10.0
SETTLE_LOOKS = 3
"""The clock is skipped only after this many looks in which nothing has changed."""


@dataclass
class NodeOutage:
    at: float
    downtime: float
    node: str
    instances: int = 0
    marks: set[str] = field(default_factory=set)


class Unobserved:
    def __getattr__(self, name):
        return lambda *_: None


class Guests(Unobserved):
    """The driver tells it of each guest that starts."""

    def __init__(self, hardware, chance):
        self._real, self._chance, self._last = hardware.guests, chance, {}
        self.down = {}
        """By instance, the outage that stopped it."""
        self.ended = []
        """For each time that an instance was down: the seconds, and the outage."""

    def stopping(self, node, outage):
        for guest in self._real.values():
            if guest.running and guest.claim.node == node:
                self.down[guest.claim.instance] = outage
                outage.instances += 1

    def guest_started(self, guest):
        instance, key = guest.claim.instance, key_of(guest.claim)
        last = self._last.get(instance, key)
        require(last == key or last not in self._real or not self._real[last].running, instance, "runs twice")
        self._last[instance] = key
        if outage := self.down.pop(instance, None):
            self.ended.append((self._chance.elapsed - outage.at, outage))


class Replay(World):
    """One scheduler, one conductor, and a machine for each node. It is also the fence devices."""

    def __init__(self, nodes, recovery):
        self.conf = conf = configured(
            {"recovery": {"enabled": True, "fence_devices": "unread", **recovery}}, service.OPTIONS
        )
        self.settings, policy = RecoverySettings.of(conf), load_policy(conf)
        self.look_s = conf.conductor.watch_interval
        self.chance = chance = Chance(0)
        chance.elapsed = -self.settings.settle_time - 2 * conf.report_interval
        self.rules, self.hardware, self.data = Rules(), Hardware(), Unobserved()
        self.promises = self.guests = Guests(self.hardware, chance)
        self.storage = MemoryStorage(chance, Unobserved())
        self.network = Network(chance, self._route, self.meanwhile, self.rules.rewrite)
        self.broker_back_at, self.scheduling, self._depth = -math.inf, "s1", 0
        # The simulation's own settings are made for short runs on a small fleet.
        with (
            mock.patch.object(control, "_shared", lambda: (policy, Metrics(), classes_of(rpc, rpc.Methods))),
            mock.patch.object(control, "Watcher", lambda *parts, buckets: Watcher(*parts)),
        ):
            self.scheduler = control.Scheduler("s1", self)
            self.conductor = control.Conductor("c1", chance, self.storage, self.network)
        self.schedulers, self.conductors = {"s1": self.scheduler}, {"c1": self.conductor}
        self.conductor.add_planning(self.storage.database, self.settings, self)
        self.devices = {name: derive_id(name) for name in names_of(nodes)}
        node = {"resources": {"VCPU": 64, "MEMORY_MB": 262144}, "aggregates": ["all"]}
        pool = {"name": "pool", "resources": {"DISK_GB": 1000 * nodes}, "aggregates": ["all"]}
        fleet = parse_fleet({"nodes": [{"name": name, **node} for name in self.devices], "pools": [pool]})
        specs = fleet.nodes(self.devices, FACTS, conf)
        self.machines = {spec.name: machines.Machine(spec.name, self, [spec], fleet.seeds) for spec in specs}
        self.instances = round(nodes * SLOTS * FULL)
        self._agenda, self._order = [], itertools.count()
        self._dead, self._silent, self._cases = {}, set(), {}
        self._changed_at, self._refreshed_at = chance.elapsed, chance.elapsed

    @contextmanager
    def running(self):
        """A scheduler would take a skip of the clock for having been frozen."""
        with (
            mock.patch.object(machines, "REPORT_S", self.conf.report_interval),
            mock.patch.object(batches, "STALL_S", math.inf),
            super().running(),
        ):
            yield self

    def play(self, outages):
        self._fill()
        for outage in outages:
            self._at(outage.at - self.chance.uniform(0, self.conf.report_interval), self._report_last, outage)
            self._at(outage.at, self._die, outage)
            self._at(outage.at + outage.downtime, self._boot, outage)
        look_at = self.chance.elapsed
        while self._agenda or self._is_busy():
            if self._agenda and self._agenda[0][0] <= look_at:
                at, _, action = heapq.heappop(self._agenda)
                self._move_to(at)
                action()
                self._work()
            else:
                self._move_to(look_at)
                self._look()
                wait_s = 0 if self._is_busy() or not self._agenda else self._agenda[0][0] - look_at
                look_at += self.look_s * max(1, math.ceil(wait_s / self.look_s))

    def power_off(self, node):
        self._dead[node].marks.add("powered off")
        self._wake_in(HOUR_S)

    def _fill(self):
        memory = self.storage.cache.providers[self.devices["cn-1"]].inventories["MEMORY_MB"].capacity
        resources = {"VCPU": 1, "MEMORY_MB": memory // SLOTS, "DISK_GB": 20}
        for first in range(0, self.instances, 100):
            build = Build(name=f"vm{first}", count=min(100, self.instances - first), resources=resources)
            self.conductor.instances.build_instances(Context(f"req-{self.chance.new_id()}"), build)
            self._work()
        running = sum(bool(guest.running and guest.claim.pool) for guest in self.hardware.guests.values())
        require(running == self.instances, "only", running, "instances were built on the pool")

    def _at(self, at, action, *arguments):
        heapq.heappush(self._agenda, (at, next(self._order), partial(action, *arguments)))

    def _wake_in(self, seconds):
        self._at(self.chance.elapsed + seconds, self._note_change)

    def _note_change(self):
        self._changed_at = self.chance.elapsed

    def _move_to(self, at):
        """The reports of healthy nodes are written straight into the cache."""
        self.chance.elapsed = at
        if at - self._refreshed_at >= self.conf.report_interval / 2:
            self._refreshed_at, cache, now = at, self.storage.cache, self.scheduler.time()
            for key, old in list(cache.heartbeats.items()):
                if key not in self._silent:
                    cache.apply(Heartbeat, key, replace(old, heard_at=now, stamp=old.stamp + now - old.heard_at))

    def _report_last(self, outage):
        self.machines[outage.node].report()
        self._silent.add(self.devices[outage.node])

    def _die(self, outage):
        key = self.devices[outage.node]
        self.guests.stopping(key, outage)
        self.machines[outage.node].lose_power()
        self._dead[outage.node] = outage
        self._silent.add(key)
        if heartbeat := self.storage.cache.heartbeats.get(key):
            self._wake_in(heartbeat.heard_at + self.conf.service_down_time - self.scheduler.time())

    def _boot(self, outage):
        del self._dead[outage.node]
        self._silent.discard(self.devices[outage.node])
        self.machines[outage.node].boot()
        self.machines[outage.node].report()
        self._note_change()

    def _look(self):
        recoverer, threads = self.conductor.recoverer, self.conductor.threads
        self.scheduler.turn()
        recoverer.look()
        # Nothing here can block, so a fence is made at the time at which it would end.
        for step in [step for step in threads if step.func == recoverer._fence]:
            threads.remove(step)
            self._at(self.chance.elapsed + self.conf.conductor.call_timeout + FENCE_S, step)
            self._wake_in(self.conf.conductor.call_timeout + FENCE_S)
        self.conductor.watcher.look()
        self._work()
        cases = {view.node: view for view in recoverer.get_recoveries(Context())}
        if cases != self._cases:
            self._cases = cases
            self._note_change()
        for node, outage in self._dead.items():
            if (view := cases.get(node)) and (mark := mark_of(view)):
                outage.marks.add(mark)

    def _work(self):
        """Run all that can run now."""
        while True:
            self.conductor.finish()
            behind = [m for m in self.machines.values() if m.agent and (m.tasks or m.agent.unreported)]
            for machine in behind:
                while machine.tasks:
                    machine.work()
                machine.report()
                self._note_change()
            if not self.conductor.threads:
                return

    def _is_busy(self):
        """Whether a look may change anything before the next entry of the agenda."""
        states, quiet_s = self.conductor.recoverer.states, self.chance.elapsed - self._changed_at
        looks = WAKE_ALL_EVERY if self.storage.waits else 0
        retry_s = LONGEST_RETRY_S if RecoveryState.STRANDED in states else 0
        is_working = self.conductor.engine.in_progress or any(at < PARKED for at in self.storage.due.values())
        if is_working or RecoveryState.EVACUATING in states:
            return quiet_s < HOUR_S
        return quiet_s < (SETTLE_LOOKS + looks) * self.look_s + retry_s


def mark_of(view):
    if view.state is RecoveryState.STRANDED:
        return "stranded"
    if view.state is RecoveryState.HELD and BRAKE_HOLDS in view.reason:
        return "brake"
    if view.state is RecoveryState.HELD and RATE_LIMIT_HOLDS in view.reason:
        return "rate limit"
    return None


def names_of(nodes):
    return [f"cn-{number}" for number in range(1, nodes + 1)]


def read_outages(path, nodes):
    data = Path(path).read_bytes()
    rows = csv.DictReader(
        (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).decode().splitlines(), restval=""
    )
    if not {"at", "downtime", "node"} <= set(rows.fieldnames or ()):
        raise ValueError("it needs the columns at, downtime and node")
    outages = [NodeOutage(float(row["at"]), float(row["downtime"]), row["node"]) for row in rows]
    outages.sort(key=lambda outage: outage.at)
    back_at = dict.fromkeys(names_of(nodes), 0.0)
    for outage in outages:
        if outage.node not in back_at:
            raise ValueError(f"{outage.node!r} is not one of cn-1 to cn-{nodes}")
        if not (0 <= outage.at < math.inf and 0 <= outage.downtime < math.inf):
            raise ValueError(f"{outage.node} has a time that is negative or not finite")
        if outage.at < back_at[outage.node]:
            raise ValueError(f"{outage.node} dies at {outage.at:.0f} s, while it is still down")
        back_at[outage.node] = outage.at + outage.downtime
    return outages


def replay(outages, nodes, **recovery):
    with Replay(nodes, recovery).running() as world:
        world.play(outages)
    return world


def print_results(world, outages):
    conf, settings, ended = world.conf, world.settings, world.guests.ended
    print(
        f"{len(world.machines)} nodes with room for {SLOTS} instances each; {world.instances} instances on one pool\n"
        f"report_interval {conf.report_interval:g} s, service_down_time {conf.service_down_time:g} s, "
        f"watch_interval {world.look_s:g} s, max_silent {settings.max_silent} within {settings.together_within:g} s, "
        f"max_per_hour {settings.max_per_hour}\n"
        f"Assumed: a fence always succeeds, {FENCE_S:g} s after a call to the dead agent has timed out "
        f"({conf.conductor.call_timeout:g} s).\n"
        "Assumed: other calls take no time, and a guest starts in no time.\n"
        "Assumed: a node dies at random between two reports, and boots when its downtime ends, even if fenced.\n"
    )
    print(f"{'outages of nodes':<32}{'all':>10}{'with guests':>14}")
    for label, counts in {
        "replayed": lambda marks: True,
        "powered off by recovery": lambda marks: "powered off" in marks,
        "ended before recovery acted": lambda marks: "powered off" not in marks,
        "the brake held": lambda marks: "brake" in marks,
        "the brake held, never recovered": lambda marks: "brake" in marks and "powered off" not in marks,
        "the rate limit held": lambda marks: "rate limit" in marks,
        "an instance was stranded": lambda marks: "stranded" in marks,
    }.items():
        some = [outage for outage in outages if counts(outage.marks)]
        print(f"{label:<32}{len(some):>10}{sum(outage.instances > 0 for outage in some):>14}")
    print(
        f"\n{'outages of instances, seconds':<32}", *(f"{h:>9}" for h in ("count", "median", "p99", "longest", "mean"))
    )
    for label, times in {
        "with recovery": [seconds for seconds, _ in ended],
        "  held by brake or rate limit": [s for s, outage in ended if outage.marks & {"brake", "rate limit"}],
        "  not held": [s for s, outage in ended if not outage.marks & {"brake", "rate limit"}],
        "if nothing recovered": [outage.downtime for _, outage in ended],
    }.items():
        print(f"{label:<32}", *(f"{figure:>9.0f}" for figure in figures_of(times)))
    print(f"\nNo guest ran twice. Instances that never ran again: {len(world.guests.down)}")


def figures_of(times):
    if not times:
        return (0,)
    return len(times), statistics.median(times), p99(times), max(times), statistics.mean(times)


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return number


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m bench.outages", description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--nodes", type=positive, default=400)
    parser.add_argument("--max-silent", type=positive, help="[recovery] max_silent")
    parser.add_argument("--max-per-hour", type=positive, help="[recovery] max_per_hour")
    args = parser.parse_args(argv)
    try:
        outages = read_outages(args.file, args.nodes)
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"{args.file}: {error}")
    recovery = {name: value for name in ("max_silent", "max_per_hour") if (value := getattr(args, name))}
    print_results(replay(outages, args.nodes, **recovery), outages)


if __name__ == "__main__":
    main()
