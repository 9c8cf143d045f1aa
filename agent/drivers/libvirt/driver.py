"""The libvirt driver. Each claim has a persistent domain named after it. Domains do not autostart at boot."""

import platform
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

import msgspec
from oslo_config import cfg

from roost.agent.discovery import this_machine
from roost.agent.drivers import cpus
from roost.agent.drivers.base import SHUTDOWN_TIMEOUT, Driver, DriverError, Guest
from roost.agent.drivers.libvirt import domain as xml
from roost.agent.drivers.libvirt import transfer
from roost.agent.drivers.libvirt.connection import Connection
from roost.agent.drivers.libvirt.disks import Disk, DiskStore
from roost.agent.drivers.libvirt.images import find_image
from roost.agent.drivers.libvirt.incoming import IncomingGuests
from roost.agent.drivers.trash import TrashIndex, explaining_file_errors
from roost.agent.state_dir import node_id
from roost.common import wire
from roost.common.claims import Claim
from roost.common.errors import Conflict, InvalidInput, RoostError
from roost.common.options import Options
from roost.common.orders import GuestSpec, TrashLabel
from roost.common.resources import Feature, Kind, NodeFacts, NodeSpec
from roost.common.trash import TrashEntry

OPTIONS = [
    cfg.StrOpt("connection_uri", default="qemu:///system", help="How the agent reaches this machine's libvirt."),
    cfg.StrOpt("virt_type", default="kvm", choices=["kvm", "qemu"], help="qemu emulates the CPU, and is slow."),
    cfg.StrOpt("image_folder", default="$state_path/images", help="Holds the qcow2 and raw images that users name."),
    cfg.StrOpt("network", default="default", help="The libvirt network that guests join. Empty, they have none."),
    cfg.StrOpt("bridge", help="A bridge that guests join instead of that network."),
    cfg.StrOpt(
        "inbound_uri",
        help="How other nodes reach this libvirt, as in qemu+tls://cn-1/system. Unset, the node takes no part "
        "in migrations.",
    ),
    cfg.HostAddressOpt(
        "live_migration_inbound_addr",
        help="The address to which other nodes send a running guest's memory. Unset, it is this machine's name.",
    ),
    cfg.FloatOpt(
        "transfer_timeout",
        default=3600.0,
        min=0.1,
        help="Seconds that copying an image or a disk, or a live migration, may take before it is given up.",
    ),
]


class LibvirtDriver(Driver):
    options: ClassVar[Options] = {"DEFAULT": [SHUTDOWN_TIMEOUT], "libvirt": OPTIONS}

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._libvirt = Connection(conf.libvirt.connection_uri or "qemu:///system")
        self._incoming = IncomingGuests(conf)
        self._trash = TrashIndex()
        self._pools: list[str] = []
        """The pools that answered at the last poll. Reading the trash of another could block for ever."""
        if not shutil.which("qemu-img"):
            raise InvalidInput("the libvirt driver needs the qemu-img command, which is not on the PATH")

    def reload(self, conf: cfg.ConfigOpts) -> None:
        if conf.libvirt.connection_uri != self.conf.libvirt.connection_uri:
            raise InvalidInput("[libvirt] connection_uri changes only with a restart")
        self.conf = conf

    def close(self) -> None:
        self._libvirt.close()

    def nodes(self) -> Sequence[NodeSpec]:
        with self._libvirt.using() as link:
            hypervisor, version = link.getType(), link.getVersion()
        features = [Feature.STOP, Feature.RESIZE, Feature.EVACUATE]
        if self.conf.libvirt.inbound_uri and hypervisor == "QEMU":
            features += [Feature.MIGRATE, Feature.LIVE_MIGRATE]
        types = sorted({"qemu", self.conf.libvirt.virt_type})
        facts = NodeFacts(
            "libvirt",
            (Kind.VM,),
            tuple(features),
            capabilities={
                "hypervisor_type": hypervisor,
                "hypervisor_version": version,
                "supported_instances": tuple(f"{platform.machine()},{each},hvm" for each in types),
            },
        )
        spec = this_machine(self.conf, facts)
        self._pools = [pool.name for pool in spec.pools]
        return self._trash.reserve([spec])

    def guests(self) -> Sequence[Guest]:
        with self._libvirt.using() as link:
            # List incoming guests first, so that one that arrives meanwhile is in at least one of the lists.
            awaited = [Guest(claim, running=False, awaited=True) for claim in self._incoming.claims()]
            return list({guest.claim.id: guest for guest in (*awaited, *self._libvirt.guests(link))}.values())

    def create(self, claim: Claim, guest: GuestSpec, *, keep_disks: bool = False, live: bool = False) -> None:
        with self._libvirt.using() as link:
            domain, disk = self._libvirt.domain(link, claim), Disk(self.conf, claim)
            if live and (domain is None or not domain.isActive()):
                raise DriverError("the running guest has not arrived")
            if domain is None:
                virt_type = "test" if link.getType() == "TEST" else self.conf.libvirt.virt_type
                definition = xml.new_domain(claim, guest.name, virt_type, self._host_settings(disk))
                if not keep_disks:
                    disk.build(lambda: find_image(self.conf.libvirt.image_folder, guest.image), guest.name)
                domain = link.defineXML(definition)
            self._clear_incoming(link, claim)
            if not (live or domain.isActive()):
                if keep_disks:
                    disk.fit(guest.name)
                if not guest.stopped:
                    domain.create()

    def destroy(self, claim: Claim, *, keep_disks: bool = False) -> None:
        with self._libvirt.using() as link:
            self._remove_guest(link, claim)
            disk = Disk(self.conf, claim)
            if keep_disks:
                disk.discard_revert_copy()
            else:
                disk.remove()

    def discard(self, claim: Claim, label: TrashLabel) -> None:
        with self._libvirt.using() as link:
            self._remove_guest(link, claim)
            Disk(self.conf, claim).discard(label)

    def has_disks(self, claim: Claim) -> bool:
        try:
            return Disk(self.conf, claim).is_complete()
        except (RoostError, OSError):  # as when its pool is not mounted
            return False

    def trash_entries(self) -> Sequence[TrashEntry]:
        return self._trash.read({pool: store.trash for pool, store in self._stores().items()})

    def restore(self, claim: Claim, entry: str, label: TrashLabel) -> str | None:
        with self._libvirt.using() as link:
            if (domain := self._existing(link, claim)).isActive():
                raise DriverError("the disk of a running guest cannot be replaced")
            if domain.hasManagedSaveImage():
                raise Conflict("libvirt has saved the guest's memory, which fits no other disk: start it and stop it")
            return Disk(self.conf, claim).restore(entry, label)

    def empty_trash(self, entry: str) -> bool:
        with explaining_file_errors():
            for store in self._stores().values():
                if store.trash.erase(entry):
                    store.forget_unused_images()
                    return True
        return False

    def start(self, claim: Claim) -> None:
        with self._libvirt.using() as link:
            if not (domain := self._existing(link, claim)).isActive():
                Disk(self.conf, claim).fit(xml.title_in(domain.XMLDesc()) or claim.instance)
                domain.create()

    def stop(self, claim: Claim) -> None:
        with self._libvirt.using() as link:
            domain = self._existing(link, claim)
            deadline = time.monotonic() + self.conf.shutdown_timeout
            # A guest that is still booting misses the signal, so it is sent again and again.
            while domain.isActive() and (left_s := deadline - time.monotonic()) > 0:
                with self._libvirt.ignoring(self._libvirt.api.VIR_ERR_OPERATION_INVALID):
                    domain.shutdown()
                time.sleep(min(left_s, 1))
            self._power_off(domain)

    def receive(self, claim: Claim, guest: GuestSpec, *, live: bool = False) -> str:
        options = self.conf.libvirt
        with self._libvirt.using() as link:
            disk = Disk(self.conf, claim)
            if claim.copy_of or not (claim.pool or disk.path.exists()):
                disk.expect(guest.name)
            elif not disk.path.exists():
                raise DriverError("the instance's disk is not in the pool as this node mounts it")
            self._incoming.add(claim)
            transfer.open_inbox(self._libvirt, link, claim, disk)
        address = transfer.Address(
            options.inbound_uri or "", options.live_migration_inbound_addr or "", self._host_settings(disk)
        )
        return msgspec.json.encode(address).decode()

    def send(self, claim: Claim, arriving: Claim, address: str, *, live: bool = False) -> None:
        destination = wire.decode(address, transfer.Address, "the destination's address")
        if not destination.uri:
            raise DriverError("the destination has no [libvirt] inbound_uri")
        copy = not (claim.pool and claim.pool == arriving.pool)
        with self._libvirt.using() as link:
            if live:
                self._send_live(link, claim, arriving, destination, copy=copy)
            elif (domain := self._existing(link, claim)).isActive():
                raise DriverError("the disk of a running guest cannot be copied")
            elif copy:
                disk = Disk(self.conf, claim)
                disk.fit(xml.title_in(domain.XMLDesc()) or claim.instance)
                transfer.upload(disk, disk.path, arriving, destination, self.conf.libvirt.transfer_timeout)

    def _send_live(
        self, link: Any, claim: Claim, arriving: Claim, destination: transfer.Address, *, copy: bool
    ) -> None:
        """A guest found to have left is a success, because a failure makes the conductor destroy the new guest."""
        if any(claim.devices.values()):
            raise DriverError("a guest with PCI devices cannot migrate live")
        if (domain := self._libvirt.domain(link, claim)) is not None:
            transfer.abort_job(self._libvirt, domain)
        timeout_s = self.conf.libvirt.transfer_timeout
        if (domain := self._libvirt.domain(link, claim)) is None:
            return
        if not domain.isActive():
            if self._has_left(claim, arriving, destination):
                return
            raise DriverError("a stopped guest cannot migrate live")
        if copy:
            with (disk := Disk(self.conf, claim)).blank() as overlay:
                transfer.upload(disk, overlay, arriving, destination, timeout_s)
        else:
            transfer.check_expected(arriving, destination)
        try:
            transfer.migrate(self._libvirt.api, domain, arriving, destination, copy=copy, timeout_s=timeout_s)
        except self._libvirt.api.libvirtError:
            with suppress(DriverError):
                if self._has_left(claim, arriving, destination):
                    return
            raise

    def _has_left(self, claim: Claim, arriving: Claim, destination: transfer.Address) -> bool:
        """Whether the guest runs on the destination. If so, remove the source domain, so no second copy can start."""
        still_here = any(guest.running and guest.claim.id == claim.id for guest in self.guests())
        if still_here or not transfer.has_arrived(arriving, destination):
            return False
        self.destroy(claim, keep_disks=True)
        return True

    def _stores(self) -> dict[str, DiskStore]:
        node, stores = node_id(self.conf), {}
        for pool in ("", *self._pools):
            with suppress(RoostError):  # it has been unmounted since the poll
                stores[pool] = DiskStore(self.conf, node, pool)
        return stores

    def _remove_guest(self, link: Any, claim: Claim) -> None:
        api = self._libvirt.api
        self._clear_incoming(link, claim)
        if (domain := self._libvirt.domain(link, claim)) is not None:
            self._power_off(domain)
            with self._libvirt.ignoring(api.VIR_ERR_NO_DOMAIN):
                domain.undefineFlags(api.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE | api.VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA)

    def _clear_incoming(self, link: Any, claim: Claim) -> None:
        transfer.close_inbox(self._libvirt, link, claim)
        self._incoming.remove(claim)

    def _power_off(self, domain: Any) -> None:
        with self._libvirt.ignoring(self._libvirt.api.VIR_ERR_OPERATION_INVALID, self._libvirt.api.VIR_ERR_NO_DOMAIN):
            if domain.isActive():
                domain.destroy()

    def _existing(self, link: Any, claim: Claim) -> Any:
        if (domain := self._libvirt.domain(link, claim)) is None:
            raise DriverError("the guest does not exist")
        return domain

    def _host_settings(self, disk: Disk) -> xml.HostSettings:
        cells, options = this_machine(self.conf, NodeFacts()).facts.cells, self.conf.libvirt
        return xml.HostSettings(str(disk.path), cpus.shared_cpus(cells), options.network or "", options.bridge or "")
