"""A claim as a domain's XML. It is built as a tree, so that no text can become markup."""

import re
import uuid
from collections.abc import Collection
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, fromstring, register_namespace, tostring

import msgspec

from roost.agent.drivers import cpus
from roost.agent.drivers.base import DriverError, RequestError
from roost.agent.drivers.libvirt.disks import BASE, NVRAM, seed_name
from roost.common.claims import Claim
from roost.common.errors import quoted
from roost.common.guests import Firmware
from roost.common.names import MEMORY_MB, derive_id
from roost.common.resources import cpu_count
from roost.common.wire import Value

NAMESPACE = "urn:roost:claim:1"
PREFIX = "roost-"

_DISK = "devices/disk/target[@dev='vda']/.."
_SEED_SERIAL = "roost-seed"
_SEED_DRIVE = f"devices/disk[serial='{_SEED_SERIAL}']"
_PCI = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})\.([0-7])", re.IGNORECASE)

register_namespace("roost", NAMESPACE)


class HostSettings(Value, frozen=True):
    """The host-specific values in a domain's XML."""

    disk: str
    shared_cpus: dict[int, list[int]]
    network: str
    bridge: str
    log: str = ""
    """Empty from an agent of the first release, which keeps no console log."""

    def beside_disk(self, name: str) -> str:
        return str(Path(self.disk).with_name(name))


def name_of(claim: Claim) -> str:
    return PREFIX + claim.id


def claim_in(metadata: str) -> Claim | None:
    try:
        return msgspec.json.decode(fromstring(metadata).text or "", type=Claim)
    except msgspec.DecodeError:
        return None


def title_in(xml: str) -> str:
    return fromstring(xml).findtext("title", "")


def has_nvram(xml: str) -> bool:
    return fromstring(xml).find("os/nvram") is not None


def networks_in(xml: str) -> list[str]:
    return [source.attrib["network"] for source in fromstring(xml).iterfind("devices/interface/source[@network]")]


def vcpu_count(claim: Claim) -> int:
    """Raises `RequestError` if no VM can have the claim's shape."""
    count = cpu_count(claim.resources) - len(claim.emulator_cpus)
    count = sum(len(cell.vcpus) for cell in claim.cells) or count
    if count < 1 or not claim.resources.get(MEMORY_MB):
        raise RequestError("a VM needs both CPUs and memory in its shape")
    return count


def new_domain(
    claim: Claim,
    title: str,
    virt_type: str,
    settings: HostSettings,
    *,
    firmware: Firmware = Firmware.BIOS,
    seed: bool = False,
    unmanaged: Collection[str] = (),
) -> str:
    """`unmanaged` has the addresses of the PCI devices that libvirt must not take from their drivers."""
    count = vcpu_count(claim)
    domain = Element("domain", type=virt_type)
    _add(domain, "uuid", claim.id)
    _add(domain, "title", "".join(filter(str.isprintable, title)))
    _add(domain, "memory", claim.resources[MEMORY_MB], unit="MiB")
    _add(domain, "vcpu", count)
    _add(_add(_add(domain, "sysinfo", type="smbios"), "system"), "entry", claim.instance, name="serial")
    system = _add(domain, "os")
    _add(system, "type", "hvm", machine="q35")
    _add(system, "smbios", mode="sysinfo")
    features = _add(domain, "features")
    _add(features, "acpi")
    if firmware is not Firmware.BIOS:
        _add_uefi(system, features, firmware, settings)
    _add_cpu(domain, claim, virt_type, count)
    devices = _add(domain, "devices")
    _add_devices(devices, claim, settings)
    _add_pci_devices(devices, claim, unmanaged)
    if seed:
        _add_seed_drive(devices)
        _load_seed(domain, settings.beside_disk(seed_name(claim.instance)))
    return _placed(domain, name_of(claim), claim, settings)


def moved_domain(xml: str, name: str, arriving: Claim, settings: HostSettings, *, seed: bool = True) -> str:
    """The domain's XML for the destination: the same virtual hardware, placed according to the `arriving` claim.

    Without `seed`, the seed's drive arrives empty.
    """
    domain = fromstring(xml)
    _remove(domain, "name", "metadata", "cputune", "numatune", "memoryBacking")
    if domain.find(f"{_SEED_DRIVE}/source[@file]") is not None:
        _load_seed(domain, settings.beside_disk(seed_name(arriving.instance)) if seed else "")
    for nvram in domain.iterfind("os/nvram"):
        nvram.text = settings.beside_disk(Path(nvram.text or "").name)
    return _placed(domain, name, arriving, settings)


def repaired_domain(xml: str, disk: Path, seed: Path | None, log: Path) -> str | None:
    """A stopped domain's XML with the files that it has now, or None if it is right as it is.

    A domain that an agent of the first release has defined or moved names neither its backing file nor a log.
    """
    domain = fromstring(xml)
    before = tostring(domain)
    for drive in domain.iterfind(_DISK):
        if drive.find("backingStore") is None and any(each.get("file") == str(disk) for each in drive.iter("source")):
            _set_disk(drive, disk)
    if (domain.find(f"{_SEED_DRIVE}/source[@file]") is None) != (seed is None):
        _load_seed(domain, str(seed or ""))
    if domain.find("devices/serial/log") is None:
        _set_log(domain, str(log))
    return None if tostring(domain) == before else tostring(domain, encoding="unicode")


def _placed(domain: Element, name: str, claim: Claim, settings: HostSettings) -> str:
    """Add what differs between claims: name, metadata, disk, log, network, CPU pinning and NUMA placement."""
    _add(domain, "name", name)
    _add(_add(domain, "metadata"), f"{{{NAMESPACE}}}claim", msgspec.json.encode(claim).decode())
    for drive in domain.iterfind(_DISK):
        _set_disk(drive, Path(settings.disk))
    _set_log(domain, settings.log)
    for interface in domain.iterfind("devices/interface"):
        _connect(interface, settings)
    allowed = cpus.all_cpus(claim, settings.shared_cpus)
    for vcpu in domain.iterfind("vcpu"):
        vcpu.set("cpuset", cpus.as_list(allowed))
    if claim.cells:
        tuning = _add(domain, "cputune")
        for number, pins in sorted(cpus.cpus_by_vcpu(claim, settings.shared_cpus).items()):
            _add(tuning, "vcpupin", vcpu=number, cpuset=cpus.as_list(pins))
        _add(tuning, "emulatorpin", cpuset=cpus.as_list(claim.emulator_cpus or allowed))
        _add_memory(domain, claim)
    return tostring(domain, encoding="unicode")


def _set_disk(drive: Element, path: Path) -> None:
    """Name the backing file too, or AppArmor denies it to QEMU.

    virt-aa-helper, which writes the guest's profile, may itself open only files such as `disk` and `*.qcow2`. Given the
    whole chain it opens none, so the name `base`, which disks and agents of the first release have, can stay.
    """
    _remove(drive, "source", "backingStore")
    _add(drive, "source", file=path)
    backing = _add(drive, "backingStore", type="file")
    _add(backing, "format", type="qcow2")
    _add(backing, "source", file=path.with_name(BASE))
    _add(backing, "backingStore")


def _load_seed(domain: Element, path: str) -> None:
    for drive in domain.iterfind(_SEED_DRIVE):
        _remove(drive, "source", "backingStore")
        if path:
            _add(drive, "source", file=path)


def _set_log(domain: Element, path: str) -> None:
    """libvirt shows the first serial port twice, the second time as a console."""
    for port in (domain.find("devices/serial"), domain.find("devices/console")):
        if port is not None:
            _remove(port, "log")
            if path:
                _add(port, "log", file=path, append="on")


def _add_uefi(system: Element, features: Element, firmware: Firmware, settings: HostSettings) -> None:
    secure = "yes" if firmware is Firmware.SECURE_BOOT else "no"
    system.set("firmware", "efi")
    wanted = _add(system, "firmware")
    for feature in ("secure-boot", "enrolled-keys"):
        _add(wanted, "feature", name=feature, enabled=secure)
    _add(system, "nvram", settings.beside_disk(NVRAM[firmware]))
    if firmware is Firmware.SECURE_BOOT:
        _add(system, "loader", secure="yes")
        _add(features, "smm", state="on")


def _add_cpu(domain: Element, claim: Claim, virt_type: str, count: int) -> None:
    cpu = _add(domain, "cpu", mode="host-model") if virt_type == "kvm" else _add(domain, "cpu")
    sockets = len(claim.cells) if claim.cells and count % len(claim.cells) == 0 else 1
    _add(cpu, "topology", sockets=sockets, cores=count // sockets, threads=1)
    if claim.cells:
        numa = _add(cpu, "numa")
        for number, cell in enumerate(claim.cells):
            _add(numa, "cell", id=number, cpus=cpus.as_list(cell.vcpus), memory=cell.memory_mb, unit="MiB")


def _add_memory(domain: Element, claim: Claim) -> None:
    tuning = _add(domain, "numatune")
    _add(tuning, "memory", mode="strict", nodeset=cpus.as_list(cell.cell for cell in claim.cells))
    for number, cell in enumerate(claim.cells):
        _add(tuning, "memnode", cellid=number, mode="strict", nodeset=cell.cell)
    if huge := {number: cell.page_size_kb for number, cell in enumerate(claim.cells) if cell.page_size_kb}:
        pages = _add(_add(domain, "memoryBacking"), "hugepages")
        for number, size_kb in huge.items():
            _add(pages, "page", size=size_kb, unit="KiB", nodeset=number)


def _add_devices(devices: Element, claim: Claim, settings: HostSettings) -> None:
    disk = _add(devices, "disk", type="file", device="disk")
    _add(disk, "driver", name="qemu", type="qcow2", discard="unmap")
    _add(disk, "target", dev="vda", bus="virtio")
    if settings.network or settings.bridge:
        interface = _add(devices, "interface")
        # Derived from the instance id, so the guest keeps its DHCP lease in a move. 02 means locally administered.
        _add(interface, "mac", address=(b"\x02" + uuid.UUID(derive_id("mac", claim.instance)).bytes[:5]).hex(":"))
        _add(interface, "model", type="virtio")
    _add(devices, "serial", type="pty")
    # Some boot loaders hang without a video device. With no <graphics>, nothing listens for a viewer.
    _add(_add(devices, "video"), "model", type="vga")


def _add_seed_drive(devices: Element) -> None:
    """A CD drive, because it can be empty; on SCSI, because kernels for clouds may have no driver for SATA."""
    _add(devices, "controller", type="scsi", model="virtio-scsi")
    drive = _add(devices, "disk", type="file", device="cdrom")
    _add(drive, "driver", name="qemu", type="raw")
    _add(drive, "target", dev="sda", bus="scsi")
    _add(drive, "serial", _SEED_SERIAL)
    _add(drive, "readonly")


def _add_pci_devices(devices: Element, claim: Claim, unmanaged: Collection[str]) -> None:
    for address in sorted(filter(None, claim.devices.values())):
        if not (match := _PCI.fullmatch(address)):
            raise DriverError(f"the device at {quoted(address)} is not a PCI device")
        parts = dict(zip(("domain", "bus", "slot", "function"), (f"0x{part}" for part in match.groups()), strict=True))
        device = _add(devices, "hostdev", mode="subsystem", type="pci", managed="no" if address in unmanaged else "yes")
        _add(_add(device, "source"), "address", **parts)


def _connect(interface: Element, settings: HostSettings) -> None:
    if not (settings.bridge or settings.network):
        raise DriverError("the guest has a network, and the destination has none")
    _remove(interface, "source")
    kind = "bridge" if settings.bridge else "network"
    interface.set("type", kind)
    _add(interface, "source", **{kind: settings.bridge or settings.network})


def _remove(parent: Element, *tags: str) -> None:
    for element in [each for each in parent if each.tag in tags]:
        parent.remove(element)


def _add(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    element = SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})
    element.text = None if text is None else str(text)
    return element
