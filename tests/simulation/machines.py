"""Machines: the real agent, tracker and journal, over guests and disks that can fail at any moment."""

from contextlib import suppress

from roost.agent.agent import Agent
from roost.agent.claims.journal import Journal
from roost.agent.claims.tracker import ResourceTracker, Task
from roost.agent.drivers.base import Driver, DriverError, Guest
from roost.common import wire
from roost.common.clients import ConductorClient, SchedulerClient
from roost.common.errors import Unavailable
from roost.common.orders import Ack, Order, Outcome
from tests.simulation.chance import Crash

REPORT_S = 5.0


def disk_of(claim):
    return claim.instance, claim.pool or claim.node


class Hardware:
    """What really exists, on all machines."""

    def __init__(self):
        self.guests = {}
        self.disks = {}
        """For each disk, the id of the claim that it was first made for."""
        self.expected = {}
        """The claims that are ready to be sent to."""


class FrailDriver(Driver):
    """Each operation may fail before it has any effect, or after; or the agent may die in it."""

    def __init__(self, world, specs, seeds):
        self._world = world
        self._chance = world.chance
        self._real = world.hardware
        self._specs = specs
        self._seeds = seeds
        self.node_ids = [spec.id for spec in specs]

    def nodes(self):
        return self._specs

    def seeds(self):
        return self._seeds

    def guests(self):
        awaited = {key: Guest(claim, running=False, awaited=True) for key, claim in self._real.expected.items()}
        found = [guest for guest in (awaited | self._real.guests).values() if guest.claim.node in self.node_ids]
        self._world.meanwhile()
        return found

    def create(self, claim, guest, *, keep_disks=False, live=False):
        self._begin("create", claim)
        if live:
            self._existing(claim)
        elif keep_disks and disk_of(claim) not in self._real.disks:
            raise DriverError("the disk is missing")
        self._real.disks.setdefault(disk_of(claim), claim.id)
        self._real.expected.pop(claim.id, None)
        self._end(Guest(claim, running=not guest.stopped))

    def destroy(self, claim, *, keep_disks=False):
        self._begin("destroy", claim)
        self._world.promises.destroying(claim, keep_disks)
        self._real.guests.pop(claim.id, None)
        self._real.expected.pop(claim.id, None)
        if not keep_disks:
            self._real.disks.pop(disk_of(claim), None)
        self._end()

    def start(self, claim):
        self._begin("start", claim)
        self._end(Guest(self._existing(claim), running=True))

    def stop(self, claim):
        self._begin("stop", claim)
        self._end(Guest(self._existing(claim), running=False))

    def receive(self, claim, guest, *, live=False):
        self._begin("receive", claim)
        self._real.expected[claim.id] = claim
        self._end()
        return claim.id

    def send(self, claim, arriving, address, *, live=False):
        self._begin("send", claim)
        real = self._real
        if live and arriving.id in real.guests and claim.id not in real.guests:
            return
        if real.guests.get(claim.id) != Guest(claim, running=live):
            raise DriverError("the guest is not in a state to be sent")
        if address not in real.expected:
            raise DriverError("nothing awaits it there")
        real.disks[disk_of(arriving)] = real.disks[disk_of(claim)]
        if live:
            del real.guests[claim.id]
        self._end(Guest(arriving, running=True) if live else None)

    def _existing(self, claim):
        if claim.id not in self._real.guests:
            raise DriverError("the guest does not exist")
        return claim

    def _begin(self, operation, claim):
        self._chance.say("driver:", operation, claim.id[:6])
        if self._chance.strikes("driver failed"):
            raise DriverError("it failed")

    def _end(self, guest=None):
        if guest:
            self._real.guests[guest.claim.id] = guest
            self._world.promises.guest_changed(guest)
        if self._chance.strikes("driver failed late"):
            raise DriverError("it failed late")
        if self._chance.strikes("agent crashed in the driver"):
            raise Crash


class FrailJournal(Journal):
    def __init__(self, chance):
        super().__init__(None)
        self._chance = chance
        self._entries = {}
        self._unsynced = {}
        """What a power cut would bring back."""

    def write(self, *, entries={}, durable=True, **rest):  # noqa: B006
        if self._chance.strikes("journal full"):
            raise Unavailable("cannot write the journal")
        super().write(entries=entries, durable=durable, **rest)
        self._unsynced = {} if durable else {key: self._entries.get(key) for key in entries} | self._unsynced
        self._entries.update(entries)

    def lose_power(self):
        super().write(entries=self._unsynced)
        self._entries.update(self._unsynced)
        self._unsynced = {}


class Machine:
    """`agent` is None while no agent runs, and `off` is true while nothing does."""

    def __init__(self, name, world, specs, seeds):
        self.name = name
        self._world = world
        self._chance = world.chance
        self.driver = world.rules.driver(world, specs, seeds)
        self.journal = world.rules.journal(world.chance)
        self.agent = None
        self.off = False
        self.retired = False
        self.tasks = []
        self.reported_at = -REPORT_S
        self._reporting = None

    def boot(self):
        if self.agent or self.retired:
            return
        chance, network = self._chance, _Link(self, self._world.network)
        origin = chance.elapsed - chance.uniform(0, 1000)
        tracker = ResourceTracker(self.journal, lambda: chance.elapsed - origin)
        clients = SchedulerClient(network), ConductorClient(network)
        self.off, self.tasks = False, []
        network.owner = self.agent = Agent(self.name, tracker, self.driver, *clients, REPORT_S, self.tasks.append)
        chance.say("boot", self.name)

    def crash(self):
        if self.agent:
            # Its steps that are still on the stack must come to nothing.
            self.agent.lock = _DeadLock()
        self.agent, self.tasks = None, []

    def lose_journal(self):
        self.crash()
        self.journal.close()
        self.journal = self._world.rules.journal(self._chance)

    def lose_power(self):
        self.crash()
        self.off = True
        self.journal.lose_power()
        real, here = self._world.hardware, self.driver.node_ids
        real.guests.update({k: Guest(g.claim, False) for k, g in real.guests.items() if g.claim.node in here})
        real.expected = {key: claim for key, claim in real.expected.items() if claim.node not in here}

    def dispatch(self, name, context, arguments):
        assert name == "execute_orders"
        if not self.agent:
            raise Unavailable(f"{self.name} does not answer")
        acks, orders = [], wire.parse(arguments["orders"], list[Order], "the orders")
        for order, result in zip(orders, self.agent.accept(orders), strict=True):
            if isinstance(result, Task) and self._chance.strikes("driver slow"):
                self.tasks.append(result)
                result = Ack(Outcome.PENDING)
            acks.append(self._perform(result) if isinstance(result, Task) else result)
            self._chance.say(f"{self.name}:", order.verb, order.claim[:6], order.serial, acks[-1])
        self.cast()
        return wire.plain(acks)

    def work(self):
        if self.tasks:
            self._perform(self.tasks.pop(self._chance.randrange(len(self.tasks))))
            self.cast()

    def cast(self):
        if self.agent and not self._chance.strikes("casts held back"):
            self.agent.send_usages()

    def report(self):
        """One round of the reporting thread."""
        agent = self.agent
        if agent is None or self._reporting is agent:
            return
        self._reporting, self.reported_at = agent, self._chance.elapsed
        try:
            with suppress(Crash):
                agent.register(agent.look())
                with suppress(Unavailable):
                    agent.fetch_drop_orders()
                agent.report(self.driver.node_ids)
                agent.send_usages()
        finally:
            if self._reporting is agent:
                self._reporting = None

    def _perform(self, task):
        try:
            return self.agent.perform(task)
        except Crash:
            self.crash()
            raise Unavailable(f"{self.name} does not answer") from None


class _Link:
    """One agent's way to the network, which ends with that agent."""

    def __init__(self, machine, network):
        self._machine = machine
        self._network = network
        self.owner = None

    def call(self, *message):
        self._live()
        return self._network.call(*message)

    def cast(self, *message):
        self._live()
        self._network.cast(*message)

    def _live(self):
        if self._machine.agent is not self.owner:
            raise Crash


class _DeadLock:
    def __enter__(self):
        raise Crash

    def __exit__(self, *_):
        """Never reached."""
