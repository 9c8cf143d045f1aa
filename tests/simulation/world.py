"""A whole cluster in one thread: two schedulers, two conductors and three machines, run from a seed."""

import logging
import math
import time
import traceback
from contextlib import contextmanager, suppress
from unittest import mock

from roost.agent.drivers.base import Guest
from roost.common import bus
from roost.common.errors import RoostError, Unavailable
from tests.rig.cache_check import differences
from tests.simulation import fleet, people, planning
from tests.simulation.broken_rules import Rules
from tests.simulation.chance import Chance, Crash, Violation
from tests.simulation.control import Conductor, Scheduler
from tests.simulation.data import Data
from tests.simulation.hardware import Hardware, disk_of, key_of
from tests.simulation.machines import REPORT_S, Machine
from tests.simulation.network import Network
from tests.simulation.promises import Promises
from tests.simulation.storage import MemoryStorage, SqlStorage
from tests.simulation.teams import TeamPromises

STEPS = 160
SQL_EVERY = 20
TEAMS_EVERY = 3
PLANS_EVERY = 7
"""Two seeds in this many have plans and recovery."""
SETTLE_ROUNDS = 40


FAULTS = {
    "message lost": 0.06,
    "message delayed": 0.1,
    "message repeated": 0.1,
    "answer lost": 0.06,
    "others ran meanwhile": 0.15,
    "casts held back": 0.3,
    "reports queued": 0.5,
    "broker away": 0.005,
    "database restored": 0.02,
    "commit failed": 0.03,
    "commit of unknown outcome": 0.05,
    "conductor stalled": 0.1,
    "conductor crashed": 0.03,
    "scheduler crashed": 0.01,
    "agent crashed": 0.02,
    "agent crashed in the driver": 0.03,
    "driver slow": 0.4,
    "driver failed": 0.12,
    "driver failed late": 0.08,
    "journal full": 0.04,
    "journal lost": 0.01,
    "power cut": 0.02,
    "machine retired": 0.05,
    "guest died": 0.01,
    "guest vanished": 0.005,
    "disk lost": 0.005,
    "host changed": 0.03,
    "clock jumped": 0.01,
    **planning.FAULTS,
}
"""The highest rate of each. A seed leaves some out altogether, so that the rest get further."""


class World:
    """It starts with every node reporting, and with no faults."""

    def __init__(self, seed, *, sql, rules=Rules, say=None, has_teams=False, has_plans=False):
        self.has_teams = has_teams
        self.chance = chance = Chance(seed, say)
        self.rules = rules()
        self.hardware = Hardware()
        self.vanished = set()
        self.backups, self.restores, self.broker_back_at = [], 0, 0
        self.deaf_s = 0
        """For how long, in all, some scheduler has been without its broker or database."""
        self.promises, self.data, self.teams = Promises(self), Data(self), TeamPromises(self)
        self.storage = (SqlStorage if sql else MemoryStorage)(chance, self.promises)
        self.network = Network(chance, self._route, self.meanwhile, self.rules.rewrite)
        self.schedulers = {name: Scheduler(name, self) for name in ("s1", "s2")}
        self.conductors = {name: Conductor(name, chance, self.storage, self.network) for name in ("c1", "c2")}
        self.planning = planning.Planning(self) if has_plans else None
        for conductor in self.conductors.values() if has_plans else ():
            self.planning.equip(conductor)
        specs, seeds = fleet.nodes_and_seeds()
        self.machines = {
            name: Machine(name, self, [spec for spec in specs if spec.name in nodes], seeds)
            for name, nodes in fleet.MACHINES.items()
        }
        self.scheduling = "s1"
        self._depth = 0

    @contextmanager
    def running(self):
        """The scheduler's RPC methods read the system's clock, so within this it shows the simulated time."""
        log, handler = logging.getLogger("roost"), _NoTracebacks()
        logging.disable(logging.WARNING)
        log.addHandler(handler)
        log.propagate = False
        try:
            with mock.patch.object(time, "time", lambda: self.chance.wall_clock(self.scheduling)):
                for scheduler in self.schedulers.values():
                    scheduler.turn()
                for machine in self.machines.values():
                    machine.boot()
                    machine.report()
                for name, policy in (("together", "affinity"), ("apart", "anti-affinity")):
                    self.schedulers["s1"].dispatch("create_group", {}, {"group": {"name": name, "policy": policy}})
                yield self
        finally:
            logging.disable(logging.NOTSET)
            log.removeHandler(handler)
            log.propagate = True
            for machine in self.machines.values():
                machine.journal.close()

    def step(self):
        chance = self.chance
        self.pass_time(0.2 if chance.random() < 0.99 else 20)
        self._misfortune()
        self._tend_schedulers()
        conductor = chance.choice(list(self.conductors.values()))
        machine = chance.choice(list(self.machines.values()))
        draw = chance.random()
        with _outcome_ignored():
            if machine.agent is None and chance.random() < (0.07 if machine.off else 0.5):
                machine.boot()
                machine.report()
            elif machine.tasks and draw < 0.5:
                machine.work()
            elif machine.agent and (draw < 0.01 or chance.elapsed > machine.reported_at + 2 * REPORT_S):
                machine.report()
            elif self.has_teams and draw < 0.1:
                conductor.follower.look()
            elif self.planning and chance.random() < 0.3:
                self.planning.act(conductor)
            elif draw < 0.65:
                conductor.step()
            elif draw < 0.79:
                people.use(self, conductor)
            elif draw < 0.91:
                self.network.deliver_late()
            elif draw < 0.93:
                conductor.watcher.look()
            elif draw < 0.95 or machine.off:
                people.operate(self, conductor)
            else:
                conductor.step()

    def pass_time(self, seconds):
        self.chance.elapsed += seconds
        if any(each.broker.since or each.failing for each in self.schedulers.values()):
            self.deaf_s += seconds

    def committed(self):
        """Any commit may be the last one in a backup."""
        if self.chance.rates.get("database restored") and self.chance.random() < 0.1:
            self.backups.append((self.chance.elapsed, self.storage.back_up()))

    def restore(self, backup):
        self.storage.restore(backup)
        self.restores += 1
        self.promises.database_restored()
        self.teams.database_restored()

    def roll_call(self):
        for machine in self.machines.values():
            if not self.chance.strikes("message lost", "report_now"):
                machine.reported_at = -math.inf

    def meanwhile(self):
        """A process waits, so others may run."""
        if self._depth < 2 and self.chance.strikes("others ran meanwhile"):
            self._depth += 1
            for _ in range(self.chance.randint(1, 4)):
                self.step()
            self._depth -= 1

    def settle(self):
        """The faults end. All must come to agree, with no operator but to remove what has been retired."""
        self.chance.rates, self.broker_back_at = {}, 0
        self.chance.say("the faults end")
        for machine in self.machines.values():
            machine.is_cut_off = False
        checks = [each for each in (self.promises, self.teams, self.planning) if each]
        for _ in range(SETTLE_ROUNDS):
            self._round()
            if (
                not (complaint := next(filter(None, (each.unsettled() for each in checks)), None))
                and not self.network.late
            ):
                return
            self.chance.elapsed += REPORT_S
        raise Violation(f"it does not converge: {complaint}")

    def restart_conductor(self, name):
        self.conductors[name].alive = False
        self.conductors[name] = Conductor(name, self.chance, self.storage, self.network)
        if self.planning:
            self.planning.equip(self.conductors[name])

    def _round(self):
        conductor = self.conductors["c1"]
        self._tend_schedulers()
        for machine in self.machines.values():
            people.restart_if_ignored(self, machine)
            machine.boot()
            machine.report()
            while machine.tasks:
                machine.work()
            for node in machine.driver.node_ids if machine.retired else ():
                with _outcome_ignored():
                    people.retire(self, conductor, node)
        while self.network.late:
            self.network.deliver_late()
        for each in self.conductors.values():
            each.finish()
        with _outcome_ignored():
            conductor.watcher.look()
            for each in self.conductors.values():
                each.follower.look()
            if self.planning:
                self.planning.settle(conductor)
        people.adopt_strays(self, conductor)

    def _tend_schedulers(self):
        """What an idle scheduler does by itself."""
        for scheduler in self.schedulers.values():
            if self.chance.elapsed < self.broker_back_at:
                scheduler.broker.failed("it is away")
            else:
                scheduler.broker.ended()
            if scheduler.backlog or self.chance.random() < 0.1:
                scheduler.turn()

    def _route(self, topic, server):
        if self.chance.elapsed < self.broker_back_at:
            raise Unavailable("the broker is away")
        if topic == bus.AGENT:
            return self.machines[server].dispatch
        if topic == bus.SCHEDULER:
            return self.chance.choice(list(self.schedulers.values())).dispatch
        return self._to_conductor

    def _to_conductor(self, *message):
        try:
            return self.chance.choice(list(self.conductors.values())).dispatch(*message)
        except Crash:
            raise Unavailable("no answer") from None

    def _misfortune(self):
        chance, guests = self.chance, self.hardware.guests
        machine = chance.choice(list(self.machines.values()))
        if self.planning:
            self.planning.misfortune(machine)
        if chance.strikes("conductor crashed"):
            self.restart_conductor(chance.choice(list(self.conductors)))
        if chance.strikes("scheduler crashed"):
            name = chance.choice(list(self.schedulers))
            self.schedulers[name].alive = False
            self.schedulers[name] = Scheduler(name, self)
        if chance.strikes("broker away"):
            self.broker_back_at = chance.elapsed + chance.choice((2, 5, 10))
        if self.backups and chance.strikes("database restored"):
            at, backup = chance.choice(self.backups)
            chance.say(f"it is back at {at:.1f}")
            self.restore(backup)
        if chance.strikes("agent crashed", machine.name):
            machine.crash()
        if chance.strikes("journal lost", machine.name):
            self.promises.excused.update(self.storage.instances)
            machine.lose_journal()
        if chance.strikes("power cut", machine.name):
            machine.lose_power()
        if chance.strikes("host changed", machine.name):
            machine.driver.specs = [fleet.changed(spec, chance) for spec in machine.driver.specs]
        if chance.strikes("clock jumped"):
            chance.skew[chance.choice([*self.schedulers, *self.conductors])] = chance.uniform(-86400, 86400)
        if guests and chance.strikes("guest died"):
            claim = chance.choice(list(guests.values())).claim
            guests[key_of(claim)] = Guest(claim, running=False)
        if guests and chance.strikes("guest vanished"):
            self.vanished.add(guests.pop(chance.choice(list(guests))).claim.instance)
        if guests and chance.strikes("disk lost"):
            claim = chance.choice(list(guests.values())).claim
            self.vanished.add(claim.instance)
            self.data.disk_lost(claim)
            self.hardware.disks.pop(disk_of(claim), None)


class _NoTracebacks(logging.Handler):
    """The loop and the engine log a fault in Roost's own code, and go on."""

    def emit(self, record):
        if record.exc_info:
            raise Violation(f"{record.getMessage()}: {traceback.format_exception(*record.exc_info)}")


@contextmanager
def _outcome_ignored():
    """A refusal, a time-out and a crash are all in order. A fault in Roost's own code is not."""
    try:
        with suppress(Crash):
            yield
    except RoostError as error:
        if type(error) is RoostError:
            raise


def run(seed, rules=Rules, say=None):
    """Raises `Violation` if a promise is broken. Returns how often each fault and outcome was seen."""
    has_teams, has_plans = seed % TEAMS_EVERY == 0, seed % PLANS_EVERY < 2
    with World(
        seed, sql=seed % SQL_EVERY == 0, rules=rules, say=say, has_teams=has_teams, has_plans=has_plans
    ).running() as world:
        chance = world.chance
        chance.rates = {fault: rate * chance.choice((0, 0, 0.3, 1)) for fault, rate in FAULTS.items()}
        chance.rates["power cut"] = FAULTS["power cut"] * chance.choice((0, 0.5, 1))
        for _ in range(STEPS * (1 + has_teams + has_plans)):
            world.step()
        world.settle()
        world.teams.check_no_starving()
        if wrong := differences(world.storage.cache):
            raise Violation(f"the cache differs from its records in {wrong}")
    return chance.seen
