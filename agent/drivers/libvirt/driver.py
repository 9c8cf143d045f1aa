"""The libvirt driver. Each claim has a persistent domain named after it. Domains do not autostart at boot."""

import platform
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace
from os_traits import COMPUTE_SECURITY_UEFI_SECURE_BOOT
from oslo_config import cfg

from roost.agent.discovery import is_managed, kernel, this_machine
from roost.agent.drivers import cpus
from roost.agent.drivers.base import SHUTDOWN_TIMEOUT, Driver, DriverError, Guest
from roost.agent.drivers.libvirt import domain as xml
from roost.agent.drivers.libvirt import transfer, volumes
from roost.agent.drivers.libvirt.connection import Connection
from roost.agent.drivers.libvirt.console import ConsoleLog
from roost.agent.drivers.libvirt.disks import Disk, DiskStore
from roost.agent.drivers.libvirt.firmware import check_firmware, find_firmwares
from roost.agent.drivers.libvirt.image_list import folder_version, list_images
from roost.agent.drivers.libvirt.images import find_image
from roost.agent.drivers.libvirt.incoming import IncomingGuests
from roost.agent.drivers.libvirt.network import check_network, find_addresses
from roost.agent.drivers.libvirt.sending import Sender
from roost.agent.drivers.trash import TrashIndex, explaining_file_errors
from roost.agent.state_dir import node_id
from roost.common import wire
from roost.common.claims import Claim
from roost.common.errors import Conflict, InvalidInput, RoostError
from roost.common.guests import Firmware, GuestStatus, Setting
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
            firmwares = find_firmwares(self._libvirt, link, self.conf.libvirt.virt_type)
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
            settings=(Setting.USER_DATA.value, Setting.SSH_KEYS.value),
            firmwares=tuple(each.value for each in firmwares),
            images=list_images(self.conf.libvirt.image_folder),
        )
        spec = this_machine(self.conf, facts, lambda: [guest.claim for guest in self.guests()])
        if Firmware.SECURE_BOOT in firmwares:
            spec = replace(spec, traits=tuple(sorted({*spec.traits, COMPUTE_SECURITY_UEFI_SECURE_BOOT})))
        self._pools = [pool.name for pool in spec.pools]
        return self._trash.reserve([spec])

    def boot_id(self) -> str:
        return kernel.boot_id(self.conf)

    def guests(self) -> Sequence[Guest]:
        with self._libvirt.using() as link:
            # List incoming guests first, so that one that arrives meanwhile is in at least one of the lists.
            awaited = [Guest(claim, running=False, awaited=True) for claim in self._incoming.claims()]
            return list({guest.claim.id: guest for guest in (*awaited, *self._libvirt.guests(link))}.values())

    def status_of(self, claims: Sequence[Claim]) -> Mapping[str, GuestStatus]:
        statuses = {}
        with self._libvirt.using() as link:
            for claim in claims:
                with self._libvirt.ignoring(self._libvirt.api.VIR_ERR_NO_DOMAIN):
                    if (domain := self._libvirt.domain(link, claim)) is None:
                        continue
                    addresses = find_addresses(self._libvirt.api, domain) if domain.isActive() else ()
                    if addresses is not None:
                        statuses[claim.id] = GuestStatus(addresses)
        return statuses

    def log(self, claim: Claim) -> str:
        with self._libvirt.using() as link:
            self._existing(link, claim)
            return ConsoleLog(self.conf, claim).read(self._libvirt)

    def images_version(self) -> object:
        return folder_version(self.conf.libvirt.image_folder)

    def create(self, claim: Claim, guest: GuestSpec, *, keep_disks: bool = False, live: bool = False) -> None:
        with self._libvirt.using() as link:
            domain, disk = self._libvirt.domain(link, claim), Disk(self.conf, claim)
            if live and (domain is None or not domain.isActive()):
                raise DriverError("the running guest has not arrived")
            if domain is None:
                domain = self._define(link, claim, guest, disk, keep_disks=keep_disks)
            elif live:
                disk.remove_unfilled()
            self._clear_incoming(link, claim)
            if not (live or domain.isActive()):
                if keep_disks:
                    disk.fit(guest.name)
                if not guest.stopped:
                    self._boot(link, domain, claim, disk)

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
            return Disk(self.conf, claim).restore(entry, label, partial(volumes.read, self._libvirt))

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
                (disk := Disk(self.conf, claim)).fit(xml.title_in(domain.XMLDesc()) or claim.instance)
                self._boot(link, domain, claim, disk)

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
            self._check_request(link, claim, guest.firmware)
            if options.network and not (options.bridge or guest.stopped):
                check_network(self._libvirt, link, options.network)
            if claim.copy_of or not (claim.pool or disk.path.exists()):
                disk.expect(guest.name)
            elif not disk.path.exists():
                raise DriverError("the instance's disk is not in the pool as this node mounts it")
            self._incoming.add(claim)
            ConsoleLog(self.conf, claim).prepare()
            transfer.open_inbox(self._libvirt, link, claim, disk)
        uri, host = options.inbound_uri or "", options.live_migration_inbound_addr or ""
        address = transfer.Address(uri, host, self._host_settings(claim, disk), takes_extras=True)
        return msgspec.json.encode(address).decode()

    def send(self, claim: Claim, arriving: Claim, address: str, *, live: bool = False) -> None:
        destination = wire.decode(address, transfer.Address, "the destination's address")
        if not destination.uri:
            raise DriverError("the destination has no [libvirt] inbound_uri")
        sender = Sender(self.conf, self._libvirt, claim, arriving, destination)
        with self._libvirt.using() as link:
            if not live:
                sender.send_cold(self._existing(link, claim))
            elif sender.send_live(link):
                self.destroy(claim, keep_disks=True)

    def _check_request(self, link: Any, claim: Claim, firmware: Firmware) -> None:
        xml.vcpu_count(claim)
        check_firmware(self._libvirt, link, self.conf.libvirt.virt_type, firmware)

    def _define(self, link: Any, claim: Claim, guest: GuestSpec, disk: Disk, *, keep_disks: bool) -> Any:
        options, settings = self.conf.libvirt, self._host_settings(claim, disk)
        virt_type = "test" if link.getType() == "TEST" else options.virt_type
        unmanaged = [address for address in claim.devices.values() if address and not is_managed(self.conf, address)]
        describe = partial(xml.new_domain, claim, guest.name, virt_type, settings, unmanaged=unmanaged)
        self._check_request(link, claim, guest.firmware)
        if not keep_disks:
            describe()  # so that a claim that no domain can have leaves no disk
            disk.build(lambda: find_image(options.image_folder, guest.image), guest)
        disk.remove_unfilled()
        disk.update_seed(guest)
        return link.defineXML(describe(firmware=disk.firmware_for(guest), seed=disk.has_seed()))

    def _boot(self, link: Any, domain: Any, claim: Claim, disk: Disk) -> None:
        (log := ConsoleLog(self.conf, claim)).prepare()
        present = domain.XMLDesc(self._libvirt.api.VIR_DOMAIN_XML_INACTIVE | self._libvirt.api.VIR_DOMAIN_XML_SECURE)
        for network in xml.networks_in(present):
            check_network(self._libvirt, link, network)
        if repaired := xml.repaired_domain(present, disk.path, disk.seed if disk.has_seed() else None, log.path):
            domain = link.defineXML(repaired)
        domain.create()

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
                flags = api.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE | api.VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
                if xml.has_nvram(domain.XMLDesc()):  # it goes or stays with the disk
                    flags |= api.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM
                domain.undefineFlags(flags)
        ConsoleLog(self.conf, claim).remove()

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

    def _host_settings(self, claim: Claim, disk: Disk) -> xml.HostSettings:
        cells, options = this_machine(self.conf, NodeFacts()).facts.cells, self.conf.libvirt
        shared, log = cpus.shared_cpus(cells), ConsoleLog(self.conf, claim).path
        return xml.HostSettings(str(disk.path), shared, options.network or "", options.bridge or "", str(log))
