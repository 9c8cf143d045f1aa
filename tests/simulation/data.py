"""Promise 6: what an owner has written is never lost, whichever way the database goes."""

import msgspec

from roost.common.instances import InstanceState, Operation
from roost.conductor.state.instance import DropCause
from tests.simulation.chance import require
from tests.simulation.hardware import disk_of, key_of


class Data:
    """Nothing here goes back with a restore."""

    def __init__(self, world):
        self._world = world
        self._real = world.hardware
        self.deleted = set()
        self._written = {}
        """The writes that each instance's guest made while it was the home."""
        self._afresh = set()
        """The writes with which the disks of evacuated instances began."""
        self.forked = set()
        """Instances that were built again after a restore, while the node of their guest was silent or fenced, or
        that an order from before it has built, or whose old copy got orders again while that node was silent."""
        self._vouched = set()
        self._unlucky = set()
        """Instances whose disk was lost just after its agent had confirmed it."""

    def instance_changed(self, old, new):
        if new.state is InstanceState.DELETING:
            self.deleted.add(new.id)
        if new.operation is Operation.REVERT and new.move and new.move.former and new.id in self._written:
            self._written[new.id] &= self._real.disks.get(disk_of(new.move.former.decision), frozenset())
        parked = (drop.selection.decision for drop in new.drops if drop.parked and _is_blind(drop))
        if self._world.restores and any(key_of(claim) in self._real.guests for claim in parked):
            self._fork(new.id)
        if new.home is None or (old and old.home and key_of(old.home.decision) == key_of(new.home.decision)):
            return
        found = self._real.disks.get(disk_of(new.home.decision), frozenset())
        if self._holds_all(new.id, found):
            self._written[new.id] = found
        else:  # a restored operation may pass through a former home again; `is_whole` judges where it ends
            require(self._world.restores, "an instance arrived without its data:", new.name)

    def epoch_renewed(self, instance, in_ledger):
        """A node that was off, or has lost its journal, cannot tell that the instance has left. Only the ledger can."""
        own = (key for key, guest in self._real.guests.items() if guest.claim.instance == instance.id)
        if self._world.restores and any(key not in in_ledger and not instance.knows(*key) for key in own):
            self._fork(instance.id)

    def reserved(self, claim, in_ledger):
        """A build or an evacuation asks no agent of another copy, so only the ledger can stop it."""
        unreported = (key for key, guest in self._real.guests.items() if guest.claim.instance == claim.instance)
        instance = self._world.storage.instances.get(claim.instance)
        asks_nobody = instance is None or instance.operation in (Operation.CREATE, Operation.EVACUATE)
        if self._world.restores and asks_nobody and any(key not in in_ledger for key in unreported):
            self._fork(claim.instance)

    def guest_starting(self, claim):
        """An order from before a restore may still be on its way, for a claim that the database no longer knows."""
        instance = self._world.storage.instances.get(claim.instance)
        is_second = sum(guest.claim.instance == claim.instance for guest in self._real.guests.values()) > 1
        is_unknown = not instance.knows(claim.id, claim.node) if instance else is_second
        if self._world.restores and is_unknown:
            self._fork(claim.instance)

    def guest_started(self, claim):
        instance = self._world.storage.instances.get(claim.instance)
        if instance and instance.home and key_of(instance.home.decision) == key_of(claim):
            self._written[claim.instance] = self._real.disks.get(disk_of(claim), frozenset())

    def disk_made(self, claim):
        """An evacuation gives up what was written before it."""
        if msgspec.json.decode(claim.instance_record).get("source"):
            self._afresh |= self._real.disks[disk_of(claim)]

    def vouched_for(self, claim):
        self._vouched.add(key_of(claim))

    def disk_lost(self, claim):
        if key_of(claim) in self._vouched:
            self._unlucky.add(claim.instance)

    def erasing(self, claim):
        """The last copy of a write goes only on its owner's order."""
        disk = disk_of(claim)
        if claim.instance in self.deleted or claim.instance in self._unlucky or disk not in self._real.disks:
            return
        others = [*(writes for key, writes in self._real.disks.items() if key != disk), *self._real.trash]
        require(any(self._real.disks[disk] <= each for each in others), "the last copy of a disk is erased:", claim.id)

    def is_whole(self, instance, guest):
        return self._holds_all(instance.id, self._real.disks.get(disk_of(guest.claim), frozenset()))

    def _fork(self, key):
        if key not in self.forked:
            self._world.chance.note("instance forked", key[:6])
            self.forked.add(key)

    def _holds_all(self, key, found):
        if key in self._world.vanished or key in self.forked or key in self.deleted:
            return True
        written = self._written.get(key, found)
        return bool(found) and (written <= found or bool((found - written) & self._afresh))


def _is_blind(drop):
    """Whether the claim was given up because its node is fenced, with no word from its agent."""
    return drop.unbuilt or drop.cause is DropCause.ABANDONED or drop.after == -1
