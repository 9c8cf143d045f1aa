"""The promises, checked at each change of the ledger, of an instance or of a guest, and again at rest.

They are worked out here afresh, without the code that they check.
"""

import itertools
from collections import Counter

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.instances import InstanceState, Operation
from roost.common.planning.recovery import RECOVERY_USER
from roost.common.requests import GroupPolicy
from roost.conductor.state.instance import DropCause, Following, Phase
from tests.simulation.chance import require
from tests.simulation.control import DOWN_S
from tests.simulation.hardware import bare, disk_of, key_of


class Promises:
    def __init__(self, world):
        self._world = world
        self._real = world.hardware
        self._counted = {}
        self._decided = {}
        self.dropped = set()
        self._abandoned = set()
        """The claims of builds that were given up. A second restore can make one the home again, without its guest."""
        self._stopped = set()
        self._stopping = set()
        """The instances that their owners have begun to stop since the last restore."""
        self._heard = {}
        self._starts, self._lost_starts = set(), set()
        """The instances that their owners have started; and those whose order may outlive a restore."""
        self.excused = set()
        """Instances that met one of the stated limits, and so may leave a disk behind."""

    def database_restored(self):
        self._counted = _claims_in(self._world.storage.cache)
        self._lost_starts |= self._starts
        self._stopped.clear()
        self._stopping.clear()
        self.excused.update(claim.instance for claims in self._decided.values() for claim in claims)

    def ledger_changed(self, cache):
        self._world.committed()
        self._note_reports(cache)
        self._check_claims(cache)
        self._world.teams.ledger_changed(cache)

    def _check_claims(self, cache):
        before, self._counted = self._counted, _claims_in(cache)
        if before == self._counted:
            return
        claims = list(self._counted.values())
        for claim in (claim for key, claim in self._counted.items() if before.get(key) != claim):
            self._world.chance.say("ledger: +", claim.id[:6], cache.providers[claim.node].name, claim.pool)
            record = cache.claims.get(claim.id)
            if record and bare(record.claim) == claim and record.state == "reserved":
                self._decided.setdefault(claim.id, []).append(claim)
                self._check_reservation(cache, claim, before.values(), claims)
                self._world.data.reserved(claim, self._counted)
        for key, claim in before.items():
            if self._counted.get(key) != claim:
                self._world.chance.say("ledger: -", claim.id[:6])
                guest = self._real.guests.get(key)
                freed = guest and bare(guest.claim) == claim and claim.node in cache.nodes
                # A restored ledger has forgotten which reports are old, so it is judged only at rest.
                require(
                    self._world.restores or not freed, "the ledger freed the claim of a guest that exists:", claim.id
                )

    def instance_changed(self, old, new):
        self._world.chance.say(_summary(new) if new else f"{old.name} is gone")
        if new is None:
            return require(old.state is InstanceState.DELETING, "an instance was forgotten:", old.name)
        self.dropped.update(drop.selection.claim for drop in new.drops)
        self._abandoned.update(drop.selection.claim for drop in new.drops if drop.cause is DropCause.ABANDONED)
        self._world.teams.instance_changed(old, new)
        require(new.reason or not (new.failed or new.state is InstanceState.ERROR), "no reason is given:", new.name)
        if old and old.state.busy and not new.state.busy:
            self._world.chance.seen[f"{new.operation} {'failed' if new.failed else 'done'}"] += 1
        if old and old.following and new.home and not (old.home and old.home.claim == new.home.claim):
            self._world.chance.seen["guest followed"] += 1
        if old and old.power is Power.RUNNING and new.state is InstanceState.STARTING and new.actor == RECOVERY_USER:
            self._world.chance.seen["guest restarted"] += 1
        if _is_stopping(new) and not _is_stopping(old):
            self._stopping.add(new.id)
        if _is_stopping(old) and new.state is InstanceState.STOPPED and not new.failed:
            # A restored stop gives way to a later operation. By a clock that has jumped, any stop can seem that old.
            is_latest = new.id in self._stopping and not self._world.chance.skew
            if is_latest or new.following is not Following.CLAIM_AND_RESTART:
                self._stopped.add(new.id)
        elif new.state in (InstanceState.STARTING, InstanceState.PREEMPTED):
            self._stopped.discard(new.id)
            self._starts.add(new.id)
        parked = {drop.selection.claim for drop in old.drops if drop.parked} if old else ()
        if new.state.busy and any(d.keep_disks and not d.parked and d.selection.claim in parked for d in new.drops):
            self.excused.add(new.id)
        if old and _has_new_epoch(old, new):
            self._world.data.epoch_renewed(new, self._counted)
        return self._world.data.instance_changed(old, new)

    def guest_started(self, guest):
        claim, world = guest.claim, self._world
        world.data.guest_starting(claim)
        copies = [g.claim.id for g in self._real.guests.values() if g.running and g.claim.instance == claim.instance]
        require(len(copies) == 1 or claim.instance in world.data.forked, "two copies of an instance run:", *copies)
        require(claim.instance not in self._stopped - self._lost_starts, "a stopped instance was started:", claim.id)
        world.data.guest_started(claim)

    def guest_changed(self, guest):
        claim = bare(guest.claim)
        require(claim in self._decided.get(claim.id, ()), "a guest has a claim that was never decided:", claim.id)
        counted = self._world.restores or self._counted.get(key_of(claim)) == claim
        require(counted, "a guest exists that the ledger does not count:", claim.id)
        neighbours = [each.claim for each in self._real.guests.values() if each.claim.node == claim.node]
        _check_exclusive(claim, neighbours)
        for one, other in itertools.permutations(neighbours, 2):
            shared = one.instance != other.instance and self._real.cpus[key_of(one)] & set(other.pinned_cpus)
            require(not shared, "a guest runs on another's pinned CPU:", one.id, other.id)

    def destroying(self, claim, keep_disks):
        require(claim.id in self.dropped, "a guest is destroyed without a recorded order:", claim.id)
        instance = self._world.storage.instances.get(claim.instance)
        if instance and not keep_disks and not self._world.restores:
            kept = filter(None, (instance.home, instance.move and instance.move.former))
            require(all(disk_of(w.decision) != disk_of(claim) for w in kept), "a disk in use is destroyed:", claim.id)

    def unsettled(self):
        """What still keeps ledger, journals, guests, disks and instances from agreeing, or None."""
        world, wanted = self._world, {}
        instances = world.storage.instances.values()
        for instance in instances:
            lost = instance.power is Power.MISSING or instance.id in world.vanished
            waiting = [drop.selection for drop in instance.drops if drop.awaits_home and lost]
            is_busy = (instance.state.busy and instance.state is not InstanceState.WAITING) or instance.exited
            is_busy |= instance.state is InstanceState.PREEMPTED and instance.placing.queue
            if is_busy or instance.following or len(instance.drops) > len(waiting):
                return f"{_summary(instance)} has not come to rest"
            wanted |= {key_of(where.decision): bare(where.decision) for where in (*instance.in_use, *waiting)}
        machines = [machine for machine in world.machines.values() if not machine.retired]
        nodes = {node for machine in machines for node in machine.driver.node_ids}
        held = [h.claim for m in machines for n in m.driver.node_ids for h in m.agent.tracker.held_on(n)]
        held = {key_of(claim): bare(claim) for claim in held}
        guests = {key: guest for key, guest in self._real.guests.items() if guest.claim.node in nodes}
        if held != self._counted:
            pairs = ((held.get(key), self._counted.get(key)) for key in sorted(held.keys() | self._counted.keys()))
            return f"journals and ledger differ in {[(own, counted) for own, counted in pairs if own != counted]}"
        if leaked := [key for key, claim in held.items() if wanted.get(key) != claim]:
            return f"no instance has the claims {leaked}"
        if strays := sorted(guests.keys() - held.keys()):
            return f"no journal has the guests {strays}"
        used = {disk_of(claim) for claim in wanted.values()}
        if disks := [disk for disk in self._real.disks if disk not in used and disk[0] not in self.excused]:
            return f"no instance has the disks {disks}"
        return next(filter(None, (self._misshown(each, held, guests) for each in instances)), None)

    def _misshown(self, instance, held, guests):
        present = [guest for guest in guests.values() if guest.claim.instance == instance.id]
        if sum(guest.running for guest in present) > 1:
            return f"{instance.name} runs twice"
        if instance.move and instance.move.phase is Phase.LOST:
            return f"{instance.name} is shown as lost, and its guest exists" if present else None
        if instance.home is None:
            return None
        guest = guests.get(key_of(instance.home.decision))
        power = Power.MISSING if guest is None else Power.RUNNING if guest.running else Power.STOPPED
        was_given_up = self._world.restores > 1 and instance.home.claim in self._abandoned and not present
        if guest is None and not was_given_up and instance.id not in self._world.vanished | self._world.data.deleted:
            return f"{instance.name} has lost its guest"
        if instance.power is not power and instance.id not in self._world.vanished:
            return f"{_summary(instance)} has a guest that is {power}"
        if guest and not self._world.data.is_whole(instance, guest):
            return f"{instance.name} has lost its data"
        return None

    def _check_reservation(self, cache, claim, before, claims):
        """Claims that were reported in the same batch may have come after it, so they are left out."""
        reserved = [bare(record.claim) for record in cache.claims.values() if record.state == "reserved"]
        known = [each for each in claims if each in before or each in reserved]
        _check_exclusive(claim, [each for each in known if each.node == claim.node])
        self._check_liveness(claim)
        self._world.teams.reserved(cache, claim, known)
        self._check_capacity(cache, claim, known)
        self._check_anti_affinity(cache, claim, known)
        self._check_affinity(cache, claim, before, known)

    def _note_reports(self, cache):
        for key, heartbeat in cache.heartbeats.items():
            if self._heard.get(key, (None,))[0] != (mark := (cache.nodes[key].epoch, heartbeat.seq)):
                self._heard[key] = mark, self._hearing_s

    def _check_liveness(self, claim):
        """An outage is forgiven once, by however many schedulers. Only a clock that has jumped may forgive more."""
        silent_s = self._hearing_s - self._heard[claim.node][1]
        trusted = not (self._world.chance.skew or self._world.restores)
        require(not trusted or silent_s <= DOWN_S + 1, "a node that is down gets work:", claim.id, silent_s)

    @property
    def _hearing_s(self):
        return self._world.chance.elapsed - self._world.deaf_s

    def _check_capacity(self, cache, new, claims):
        for provider, amounts in new.allocations.items():
            for name, amount in amounts.items():
                needs = Counter()
                for claim in (claim for claim in claims if claim != new):
                    needs[claim.instance] = max(needs[claim.instance], claim.allocations.get(provider, {}).get(name, 0))
                offer, total = cache.providers[provider], needs.total() - needs[new.instance] + amount
                fits = (
                    amount <= needs[new.instance]
                    or name not in offer.inventories
                    or total <= offer.inventories[name].total
                )
                require(fits, "capacity is exceeded:", offer.name, name, total)

    def _check_anti_affinity(self, cache, new, claims):
        if new.group and cache.groups[new.group].policy is GroupPolicy.ANTI_AFFINITY:
            members = {claim.instance for claim in claims if (claim.group, claim.node) == (new.group, new.node)}
            stays = any(claim != new and (claim.instance, claim.node) == (new.instance, new.node) for claim in claims)
            require(len(members) == 1 or stays, "members of an anti-affinity group share a node:", new.id)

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


def _claims_in(cache):
    claims = (
        replace(each.claim, id=each.reported_id) if each.reported_id else each.claim for each in cache.claims.values()
    )
    return {key_of(claim): bare(claim) for claim in claims}


def _is_stopping(instance):
    return instance and (instance.state, instance.operation) == (InstanceState.STOPPING, Operation.STOP)


def _has_new_epoch(old, new):
    epochs = {(where.claim, where.node): where.epoch for where in old.in_use}
    return any(where.epoch > epochs.get((where.claim, where.node), where.epoch) for where in new.in_use)


def _check_exclusive(claim, neighbours):
    for other in (each for each in neighbours if each.instance != claim.instance):
        pins = [{cpu for cell in each.cells for cpu in cell.pins.values()} for each in (claim, other)]
        require(not pins[0] & pins[1], "a CPU is given out twice:", claim.id, other.id)
        shared = set(claim.devices.values()) & set(other.devices.values())
        require(not shared, "a device is given out twice:", claim.id, other.id)


def _summary(instance):
    words = [instance.name, instance.state, instance.operation, instance.power]
    words += [instance.move.phase] if instance.move else []
    words += [f"[{instance.following}]"] if instance.following else []
    words += [f"{where.claim[:6]}@{where.node_name}" for where in instance.in_use]
    for drop in instance.drops:
        flags = [
            name for name in ("keep_disks", "confirmed", "acknowledged", "parked", "awaits_home") if getattr(drop, name)
        ]
        words.append(f"drop({' '.join([drop.selection.claim[:6], drop.cause, *flags])})")
    return " ".join([*words, (instance.shown_reason or "")[:150]]).strip()
