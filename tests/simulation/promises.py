"""The promises, checked at each change of the ledger, of an instance or of a guest, and again at rest.

They are worked out here afresh, without the code that they check.
"""

from collections import Counter

from roost.common.claims import Power
from roost.common.instances import InstanceState, Operation
from roost.common.requests import GroupPolicy
from roost.conductor.state.instance import Phase
from tests.simulation.chance import Violation
from tests.simulation.machines import disk_of


def require(condition, complaint, *details):
    if not condition:
        raise Violation(" ".join(map(str, (complaint, *details))))


class Promises:
    def __init__(self, world):
        self._world = world
        self._real = world.hardware
        self._counted = {}
        self._decided = {}
        self._dropped = set()
        self._stopped = set()
        self._data = {}
        """What each instance's disk must hold."""
        self.excused = set()
        """Instances that met one of the stated limits, and so may leave a disk behind."""

    def ledger_changed(self, cache):
        before, self._counted = self._counted, {key: each.claim for key, each in cache.claims.items()}
        if before == self._counted:
            return
        claims = list(self._counted.values())
        new = [claim for claim in claims if before.get(claim.id) != claim]
        for claim in new:
            self._world.chance.say("ledger: +", claim.id[:6], cache.providers[claim.node].name, claim.pool)
            if cache.claims[claim.id].state == "reserved":
                self._decided.setdefault(claim.id, []).append(claim)
                self._check_affinity(cache, claim, before.values(), claims)
        if new:
            self._check_capacity(cache, claims)
            self._check_anti_affinity(cache, claims)
        for key, claim in before.items():
            if self._counted.get(key) != claim:
                self._world.chance.say("ledger: -", key[:6])
                guest = self._real.guests.get(key)
                freed = guest and guest.claim == claim and claim.node in cache.nodes
                require(not freed, "the ledger freed the claim of a guest that exists:", key)

    def instance_changed(self, old, new):
        self._world.chance.say(_summary(new) if new else f"{old.name} is gone")
        if new is None:
            return require(old.state is InstanceState.DELETING, "an instance was forgotten:", old.name)
        self._dropped.update(drop.selection.claim for drop in new.drops)
        require(new.reason or not (new.failed or new.state is InstanceState.ERROR), "no reason is given:", new.name)
        if old and old.state.busy and not new.state.busy:
            self._world.chance.seen[f"{new.operation} {'failed' if new.failed else 'done'}"] += 1
        if new.state is InstanceState.STOPPED and old.state is InstanceState.STOPPING and not new.failed:
            self._stopped.add(new.id)
        elif new.state is InstanceState.STARTING:
            self._stopped.discard(new.id)
        parked = {drop.selection.claim for drop in old.drops if drop.parked} if old else ()
        if new.state.busy and any(d.keep_disks and not d.parked and d.selection.claim in parked for d in new.drops):
            self.excused.add(new.id)
        if new.home and new.home.claim != (old.home and old.home.claim) and new.state is not InstanceState.ERROR:
            self._check_data(old, new)
        return None

    def guest_changed(self, guest):
        claim = guest.claim
        require(claim in self._decided.get(claim.id, ()), "a guest has a claim that was never decided:", claim.id)
        require(self._counted.get(claim.id) == claim, "a guest exists that the ledger does not count:", claim.id)
        if guest.running:
            copies = [g for g in self._real.guests.values() if g.running and g.claim.instance == claim.instance]
            require(len(copies) == 1, "two copies of an instance run:", *(each.claim.id for each in copies))
            require(claim.instance not in self._stopped, "a stopped instance was started:", claim.id)

    def destroying(self, claim, keep_disks):
        require(claim.id in self._dropped, "a guest is destroyed without a recorded order:", claim.id)
        instance = self._world.storage.instances.get(claim.instance)
        if instance and not keep_disks:
            kept = filter(None, (instance.home, instance.move and instance.move.former))
            require(all(disk_of(w.decision) != disk_of(claim) for w in kept), "a disk in use is destroyed:", claim.id)

    def unsettled(self):
        """What still keeps ledger, journals, guests, disks and instances from agreeing, or None."""
        world, wanted = self._world, {}
        instances = world.storage.instances.values()
        for instance in instances:
            if instance.state.busy or instance.drops:
                return f"{_summary(instance)} has not come to rest"
            wanted |= {where.claim: where.decision for where in instance.in_use}
        machines = [machine for machine in world.machines.values() if not machine.retired]
        nodes = {node for machine in machines for node in machine.driver.node_ids}
        held = {h.claim.id: h.claim for m in machines for n in m.driver.node_ids for h in m.agent.tracker.held_on(n)}
        guests = {key: guest for key, guest in self._real.guests.items() if guest.claim.node in nodes}
        if held != self._counted:
            return f"journals and ledger differ in {sorted(held.keys() ^ self._counted.keys())}"
        if leaked := [key for key, claim in held.items() if wanted.get(key) != claim]:
            return f"no instance has the claims {leaked}"
        if strays := sorted(guests.keys() - held.keys()):
            return f"no journal has the guests {strays}"
        used = {disk_of(claim) for claim in wanted.values()}
        if disks := [disk for disk in self._real.disks if disk not in used and disk[0] not in self.excused]:
            return f"no instance has the disks {disks}"
        return next(filter(None, (self._misshown(each, held, guests) for each in instances)), None)

    def _misshown(self, instance, held, guests):
        present = [guests[where.claim] for where in instance.in_use if where.claim in guests]
        if instance.move and instance.move.phase is Phase.LOST:
            return f"{instance.name} is shown as lost, and its guest exists" if present else None
        if instance.home is None:
            return None
        guest = guests.get(instance.home.claim)
        power = Power.MISSING if guest is None else Power.RUNNING if guest.running else Power.STOPPED
        if guest is None and instance.id not in self._world.vanished:
            return f"{instance.name} has lost its guest"
        if instance.power is not power and instance.home.claim in held:
            return f"{_summary(instance)} has a guest that is {power}"
        if guest and self._real.disks.get(disk_of(guest.claim)) != self._data[instance.id]:
            return f"{instance.name} has lost its data"
        return None

    def _check_data(self, old, new):
        found = self._real.disks.get(disk_of(new.home.decision))
        if new.operation is Operation.CREATE or (new.operation is Operation.EVACUATE and not old.home.decision.pool):
            self._data[new.id] = found
        require(found and found == self._data[new.id], "an instance arrived without its data:", new.name)

    def _check_capacity(self, cache, claims):
        needs, owners = Counter(), {}
        for claim in claims:
            for provider, amounts in claim.allocations.items():
                for name, amount in amounts.items():
                    needs[provider, name, claim.instance] = max(amount, needs[provider, name, claim.instance])
            for cell in claim.cells:
                for cpu in cell.pins.values():
                    owner = owners.setdefault((claim.node, cpu), claim.instance)
                    require(owner == claim.instance, "a CPU is given out twice:", claim.id, cpu)
        totals = Counter()
        for (provider, name, _), amount in needs.items():
            totals[provider, name] += amount
        for (provider, name), total in totals.items():
            offer = cache.providers[provider]
            require(total <= offer.inventories[name].total, "capacity is exceeded:", offer.name, name, total)

    def _check_anti_affinity(self, cache, claims):
        members = {}
        for claim in claims:
            if claim.group and cache.groups[claim.group].policy is GroupPolicy.ANTI_AFFINITY:
                first = members.setdefault((claim.group, claim.node), claim.instance)
                require(first == claim.instance, "members of an anti-affinity group share a node:", claim.id)

    def _check_affinity(self, cache, claim, before, claims):
        if not claim.group or cache.groups[claim.group].policy is not GroupPolicy.AFFINITY:
            return
        stays = any((other.instance, other.node) == (claim.instance, claim.node) for other in before)
        wanted = {k for k, each in self._world.storage.instances.items() if each.state is not InstanceState.DELETING}
        members = [other for other in claims if other.group == claim.group and other.instance in wanted]
        beside = {other.instance for other in members if other.node == claim.node}
        apart = [other.id for other in members if other.instance not in beside]
        require(
            stays or not apart or claim.instance not in wanted,
            "a member is placed apart from its affinity group:",
            claim.id,
            apart,
        )


def _summary(instance):
    words = [instance.name, instance.state, instance.operation, instance.power]
    words += [instance.move.phase] if instance.move else []
    words += [f"{where.claim[:6]}@{where.node_name}" for where in instance.in_use]
    for drop in instance.drops:
        flags = [name for name in ("keep_disks", "acknowledged", "parked") if getattr(drop, name)]
        words.append(f"drop({' '.join([drop.selection.claim[:6], *flags])})")
    return " ".join([*words, (instance.shown_reason or "")[:150]]).strip()
