"""Guests and disks as they really are, and a driver for them that can fail at any moment."""

import itertools

from msgspec.structs import replace

from roost.agent.drivers import cpus
from roost.agent.drivers.base import Driver, DriverError, Guest
from tests.simulation.chance import Crash


def disk_of(claim):
    return claim.instance, claim.pool or claim.node


def key_of(claim):
    """A restored ledger can give one claim id out on two nodes."""
    return claim.id, claim.node


def bare(claim):
    """The claim as the ledger has it, but for its time: a restored ledger may have decided the same claim again."""
    return replace(claim, instance_record="", terms=replace(claim.terms, since=0))


class Hardware:
    """What really exists, on all machines."""

    def __init__(self):
        self.guests = {}
        self.expected = {}
        """The claims that are ready to be sent to."""
        self.disks = {}
        """The set of writes that each disk holds. A guest makes one whenever it starts, or arrives running."""
        self.cpus = {}
        """The host CPUs that each guest was confined to when it was defined."""
        self.trash = []
        self.writes = itertools.count()


class FrailDriver(Driver):
    """Each operation may fail before it has any effect, or after; or the agent may die in it."""

    def __init__(self, world, specs, seeds):
        self._world = world
        self._chance = world.chance
        self._real = world.hardware
        self.specs = specs
        self._seeds = seeds
        self.node_ids = [spec.id for spec in specs]

    def nodes(self):
        return self.specs

    def seeds(self):
        return self._seeds

    def guests(self):
        awaited = {key: Guest(claim, running=False, awaited=True) for key, claim in self._real.expected.items()}
        found = [guest for guest in (awaited | self._real.guests).values() if guest.claim.node in self.node_ids]
        self._world.meanwhile()
        return found

    def has_disks(self, claim):
        self._world.data.vouched_for(claim)
        return disk_of(claim) in self._real.disks

    def create(self, claim, guest, *, keep_disks=False, live=False):
        self._begin("create", claim)
        if live:
            self._existing(claim)
        elif keep_disks and disk_of(claim) not in self._real.disks:
            raise DriverError("the disk is missing")
        self._confine(claim)
        if not keep_disks and key_of(claim) not in self._real.guests:
            if not claim.pool:
                self._to_trash(claim)
            self._real.disks.setdefault(disk_of(claim), frozenset([next(self._real.writes)]))
            self._world.data.disk_made(claim)
        self._real.expected.pop(key_of(claim), None)
        self._end(Guest(claim, running=not guest.stopped))

    def destroy(self, claim, *, keep_disks=False):
        self._remove(claim, keep_disks)
        if not keep_disks:
            self._world.data.erasing(claim)
            self._real.disks.pop(disk_of(claim), None)
        self._end()

    def discard(self, claim, label):
        self._remove(claim, keep_disks=False)
        self._to_trash(claim)
        self._end()

    def start(self, claim):
        self._begin("start", claim)
        self._end(Guest(self._existing(claim), running=True))

    def stop(self, claim):
        self._begin("stop", claim)
        self._end(Guest(self._existing(claim), running=False))

    def receive(self, claim, guest, *, live=False):
        self._begin("receive", claim)
        self._real.expected[key_of(claim)] = claim
        self._end()
        return claim.id

    def send(self, claim, arriving, address, *, live=False):
        self._begin("send", claim)
        real, guest = self._real, self._real.guests.get(key_of(claim))
        if live and key_of(arriving) in real.guests and guest is None:
            return
        if guest is None or guest.running != live or disk_of(claim) not in real.disks:
            raise DriverError("the guest is not in a state to be sent")
        if key_of(arriving) not in real.expected:
            raise DriverError("nothing awaits it there")
        if live:
            self._confine(arriving)
        if real.disks.get(disk_of(arriving)) != real.disks[disk_of(claim)]:
            self._to_trash(arriving)
        real.disks[disk_of(arriving)] = real.disks[disk_of(claim)]
        if live:
            del real.guests[key_of(claim)]
        self._end(Guest(arriving, running=True) if live else None)

    def _confine(self, claim):
        if key_of(claim) not in self._real.guests:
            specs = (spec for machine in self._world.machines.values() for spec in machine.driver.specs)
            cells = next(spec.facts.cells for spec in specs if spec.id == claim.node)
            self._real.cpus[key_of(claim)] = cpus.all_cpus(claim, cpus.shared_cpus(cells))

    def _remove(self, claim, keep_disks):
        self._begin("destroy", claim)
        self._world.promises.destroying(claim, keep_disks)
        self._real.guests.pop(key_of(claim), None)
        self._real.expected.pop(key_of(claim), None)

    def _to_trash(self, claim):
        if disk_of(claim) in self._real.disks:
            self._chance.note("disk trashed", claim.id[:6])
            self._real.trash.append(self._real.disks.pop(disk_of(claim)))

    def _existing(self, claim):
        if key_of(claim) not in self._real.guests:
            raise DriverError("the guest does not exist")
        return claim

    def _begin(self, operation, claim):
        self._chance.say("driver:", operation, claim.id[:6])
        if self._chance.strikes("driver failed"):
            raise DriverError("it failed")

    def _end(self, guest=None):
        if guest:
            real, claim = self._real, guest.claim
            before, real.guests[key_of(claim)] = real.guests.get(key_of(claim)), guest
            if guest.running and not (before and before.running):
                if disk_of(claim) in real.disks:
                    real.disks[disk_of(claim)] |= {next(real.writes)}
                self._world.promises.guest_started(guest)
            self._world.promises.guest_changed(guest)
        if self._chance.strikes("driver failed late"):
            raise DriverError("it failed late")
        if self._chance.strikes("agent crashed in the driver"):
            raise Crash
