"""A claim as a domain's XML. It is built as a tree, so that no text can become markup."""

import re
import uuid
from xml.etree.ElementTree import Element, SubElement, fromstring, register_namespace, tostring

import msgspec

from roost.agent.drivers import cpus
from roost.agent.drivers.base import DriverError
from roost.common.claims import Claim
from roost.common.errors import quoted
from roost.common.names import MEMORY_MB, PCPU, VCPU, derive_id
from roost.common.wire import Value

NAMESPACE = "urn:roost:claim:1"
PREFIX = "roost-"

_PCI = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})\.([0-7])", re.IGNORECASE)

register_namespace("roost", NAMESPACE)


class HostSettings(Value, frozen=True):
    """The host-specific values in a domain's XML."""

    disk: str
    shared_cpus: dict[int, list[int]]
    network: str
    bridge: str


def name_of(claim: Claim) -> str:
    return PREFIX + claim.id


def claim_in(metadata: str) -> Claim | None:
    try:
        return msgspec.json.decode(fromstring(metadata).text or "", type=Claim)
    except msgspec.DecodeError:
        return None


def title_in(xml: str) -> str:
    return fromstring(xml).findtext("title", "")


def new_domain(claim: Claim, title: str, virt_type: str, settings: HostSettings) -> str:
    memory_mb = claim.resources.get(MEMORY_MB, 0)
    count = claim.resources.get(VCPU, 0) + claim.resources.get(PCPU, 0) - len(claim.emulator_cpus)
    count = sum(len(cell.vcpus) for cell in claim.cells) or count
    if count < 1 or not memory_mb:
        raise DriverError("a VM needs both CPUs and memory in its shape")
    domain = Element("domain", type=virt_type)
    _add(domain, "uuid", claim.id)
    _add(domain, "title", "".join(filter(str.isprintable, title)))
    _add(domain, "memory", memory_mb, unit="MiB")
    _add(domain, "vcpu", count)
    _add(_add(_add(domain, "sysinfo", type="smbios"), "system"), "entry", claim.instance, name="serial")
    system = _add(domain, "os")
    _add(system, "type", "hvm", machine="q35")
    _add(system, "smbios", mode="sysinfo")
    _add(_add(domain, "features"), "acpi")
    _add_cpu(domain, claim, virt_type, count)
    _add_devices(_add(domain, "devices"), claim, settings)
    return _placed(domain, name_of(claim), claim, settings)


def moved_domain(xml: str, name: str, arriving: Claim, settings: HostSettings) -> str:
    """The domain's XML for the destination: the same virtual hardware, placed according to the `arriving` claim."""
    domain = fromstring(xml)
    for tag in ("name", "metadata", "cputune", "numatune", "memoryBacking"):
        for element in domain.findall(tag):
            domain.remove(element)
    for disk in domain.iterfind("devices/disk"):
        for backing in disk.findall("backingStore"):
            disk.remove(backing)
    return _placed(domain, name, arriving, settings)


def _placed(domain: Element, name: str, claim: Claim, settings: HostSettings) -> str:
    """Add what differs between claims: name, metadata, disk path, network, CPU pinning and NUMA placement."""
    _add(domain, "name", name)
    _add(_add(domain, "metadata"), f"{{{NAMESPACE}}}claim", msgspec.json.encode(claim).decode())
    for source in domain.iterfind("devices/disk/source[@file]"):
        source.attrib = {"file": settings.disk}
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
    _add(disk, "source", file=settings.disk)
    _add(disk, "target", dev="vda", bus="virtio")
    if settings.network or settings.bridge:
        interface = _add(devices, "interface")
        # Derived from the instance id, so the guest keeps its DHCP lease in a move. 02 means locally administered.
        _add(interface, "mac", address=(b"\x02" + uuid.UUID(derive_id("mac", claim.instance)).bytes[:5]).hex(":"))
        _add(interface, "model", type="virtio")
    _add(devices, "console", type="pty")
    for address in sorted(filter(None, claim.devices.values())):
        if not (match := _PCI.fullmatch(address)):
            raise DriverError(f"the device at {quoted(address)} is not a PCI device")
        parts = dict(zip(("domain", "bus", "slot", "function"), (f"0x{part}" for part in match.groups()), strict=True))
        _add(_add(_add(devices, "hostdev", mode="subsystem", type="pci", managed="yes"), "source"), "address", **parts)


def _connect(interface: Element, settings: HostSettings) -> None:
    if not (settings.bridge or settings.network):
        raise DriverError("the guest has a network, and the destination has none")
    for source in interface.findall("source"):
        interface.remove(source)
    kind = "bridge" if settings.bridge else "network"
    interface.set("type", kind)
    _add(interface, "source", **{kind: settings.bridge or settings.network})


def _add(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    element = SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})
    element.text = None if text is None else str(text)
    return element
