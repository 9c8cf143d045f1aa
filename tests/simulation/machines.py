"""Machines: the real agent, tracker and journal, which can crash, lose power and lose the journal."""

from contextlib import suppress

from roost.agent.agent import Agent
from roost.agent.claims.journal import Journal
from roost.agent.claims.tracker import ResourceTracker, Task
from roost.agent.drivers.base import Guest
from roost.common import wire
from roost.common.clients import ConductorClient, SchedulerClient
from roost.common.errors import Unavailable
from roost.common.orders import Ack, Order, Outcome
from tests.simulation.chance import Crash

REPORT_S = 5.0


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
        self.is_cut_off = False
        """It runs, with its guests, and no message gets to it or from it."""
        self.boots = 1
        self.retired = False
        self.tasks = []
        self.reported_at = -REPORT_S
        self._reporting = None

    def boot(self):
        if self.agent or self.retired:
            return
        chance, network = self._chance, _Link(self, self._world.network)
        origin = chance.elapsed - chance.uniform(0, 1000)
        tracker = ResourceTracker(self.journal, lambda: chance.elapsed - origin, boot_id=str(self.boots))
        clients = SchedulerClient(network), ConductorClient(network)
        self.off, self.tasks = False, []
        network.owner = self.agent = Agent(
            self.name, tracker, self.driver, *clients, REPORT_S, self.tasks.append, sleep=lambda _: None
        )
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
        self.off, self.boots = True, self.boots + 1
        self.journal.lose_power()
        real, here = self._world.hardware, self.driver.node_ids
        real.guests.update({k: Guest(g.claim, False) for k, g in real.guests.items() if g.claim.node in here})
        real.expected = {key: claim for key, claim in real.expected.items() if claim.node not in here}

    def dispatch(self, name, context, arguments):
        if not self.agent or self.is_cut_off:
            raise Unavailable(f"{self.name} does not answer")
        if name == "get_holdings":
            try:
                return wire.plain(self.agent.journal_view(**arguments))
            except Crash:
                raise Unavailable(f"{self.name} does not answer") from None
        if name == "get_log":
            return "the guest's last words"
        assert name == "execute_orders"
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
        if self._machine.is_cut_off:
            raise Unavailable("the machine is cut off")


class _DeadLock:
    def __enter__(self):
        raise Crash

    def __exit__(self, *_):
        """Never reached."""
