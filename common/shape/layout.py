"""Works out a guest's NUMA cells and pinned CPUs, and what they mean for its amounts of VCPU and PCPU."""

from roost.common.errors import InvalidInput, TooLarge
from roost.common.names import MEMORY_MB, PCPU, VCPU
from roost.common.resources import Amounts
from roost.common.shape.hardware import Hardware, is_on, text_of
from roost.common.shape.model import GuestCell, Layout, Threads
from roost.common.shape.values import MAX_GUEST_CPUS, guest_cpus, page_size

Groups = dict[str, Amounts]
"""Amounts by the suffix of their request group."""


def lay_out(groups: Groups, hardware: Hardware, flavor_vcpus: int) -> Layout | None:
    """The guest's layout, if it has one. The pinned CPUs in `groups` become PCPU.

    `flavor_vcpus` is the flavor's own VCPU amount if a `resources:PCPU` extra spec has replaced it, or else 0.
    """
    isolates = text_of(hardware, "emulator_threads_policy") == "isolate"
    shared, dedicated = _total(groups, VCPU), _total(groups, PCPU)
    if flavor_vcpus and dedicated not in (flavor_vcpus, flavor_vcpus + isolates):
        raise InvalidInput(f"resources:PCPU must be {flavor_vcpus + isolates}, to match the vCPUs, not '{dedicated}'")
    count = flavor_vcpus or shared + dedicated
    wants_numa = any(name.startswith("numa_") or name in ("mem_page_size", "pmem") for name in hardware)
    pins = bool(dedicated) or text_of(hardware, "cpu_policy") in ("dedicated", "mixed")
    _check_policy(hardware, pins)
    if not wants_numa and not pins:
        return None
    if count > MAX_GUEST_CPUS:
        raise TooLarge(f"a guest with NUMA cells or pinned CPUs may have at most {MAX_GUEST_CPUS} CPUs")
    pinned = _pinned(hardware, count, shared) if pins else frozenset()
    _move_to_pcpu(groups, shared - (count - len(pinned)))
    if missing := len(pinned) + isolates - _total(groups, PCPU):
        groups[""][PCPU] = groups[""].get(PCPU, 0) + missing
    cells = tuple(
        GuestCell(memory_mb, tuple(sorted(vcpus)), tuple(sorted(vcpus & pinned)))
        for vcpus, memory_mb in _split(hardware, count, _total(groups, MEMORY_MB))
    )
    pages = page_size(*hardware["mem_page_size"]) if "mem_page_size" in hardware else None
    if isinstance(pages, int) and (odd := [cell.memory_mb for cell in cells if cell.memory_mb * 1024 % pages]):
        raise InvalidInput(f"{hardware['mem_page_size']} does not divide a cell's memory of {odd[0]} MiB")
    return Layout(cells, Threads(text_of(hardware, "cpu_thread_policy") or Threads.PREFER), pages, isolates)


def _total(groups: Groups, name: str) -> int:
    return sum(amounts.get(name, 0) for amounts in groups.values())


def _check_policy(hardware: Hardware, pins: bool) -> None:
    policy = text_of(hardware, "cpu_policy")
    if pins and policy == "shared":
        raise InvalidInput(f"{hardware['cpu_policy']} conflicts with asking for PCPU")
    if "cpu_dedicated_mask" in hardware and policy != "mixed":
        raise InvalidInput(f"{hardware['cpu_dedicated_mask']} needs hw:cpu_policy=mixed")
    needs_pins = {
        "cpu_thread_policy": "cpu_thread_policy" in hardware,
        "emulator_threads_policy": text_of(hardware, "emulator_threads_policy") == "isolate",
        "cpu_realtime": is_on(hardware, "cpu_realtime"),
    }
    for name, needed in needs_pins.items():
        if needed and not pins:
            raise InvalidInput(f"{hardware[name]} needs hw:cpu_policy to be dedicated or mixed")


def _pinned(hardware: Hardware, count: int, shared: int) -> frozenset[int]:
    """The guest CPUs to pin. With both VCPU and PCPU amounts and no `hw:cpu_policy`, they are the last ones."""
    policy = hardware.get("cpu_policy")
    if policy is None:
        return frozenset(range(shared, count))
    if not count:
        raise InvalidInput(f"{policy} needs at least one vCPU")
    if 0 < shared < count:
        raise InvalidInput(f"{policy} cannot go with amounts of both VCPU and PCPU: give only VCPU")
    realtime = hardware.get("cpu_realtime_mask") if is_on(hardware, "cpu_realtime") else None
    masks = {mask: guest_cpus(*mask, count) for mask in (hardware.get("cpu_dedicated_mask"), realtime) if mask}
    if policy.text.lower() == "dedicated":
        return frozenset(range(count))
    if len(masks) != 1 or not shared:
        raise InvalidInput(f"{policy} needs VCPU, and either hw:cpu_dedicated_mask or hw:cpu_realtime with its mask")
    [(mask, pinned)] = masks.items()
    if len(pinned) == count:
        raise InvalidInput(f"{mask} leaves no CPU shared: use hw:cpu_policy=dedicated")
    return pinned


def _move_to_pcpu(groups: Groups, count: int) -> None:
    for amounts in groups.values():
        if moved := min(count, amounts.get(VCPU, 0)):
            amounts[VCPU] -= moved
            amounts[PCPU] = amounts.get(PCPU, 0) + moved
            count -= moved


def _split(hardware: Hardware, count: int, memory_mb: int) -> list[tuple[frozenset[int], int]]:
    """The CPUs and the memory of each of the guest's NUMA cells."""
    nodes = hardware.get("numa_nodes")
    cells = int(nodes.text) if nodes else 1
    given = [name for name in hardware if name.startswith(("numa_cpus.", "numa_mem."))]
    if not given:
        if count % cells or memory_mb % cells:
            raise InvalidInput(
                f"{nodes} does not split {count} CPUs and {memory_mb} MiB evenly: "
                "give hw:numa_cpus.N and hw:numa_mem.N for each cell"
            )
        size = count // cells
        return [(frozenset(range(n * size, (n + 1) * size)), memory_mb // cells) for n in range(cells)]
    wanted = [f"{what}.{n}" for n in range(cells) for what in ("numa_cpus", "numa_mem")]
    if stray := [name for name in given if name not in wanted]:
        raise InvalidInput(f"{hardware[stray[0]]} names a cell beyond hw:numa_nodes, which is {cells}")
    if absent := [name for name in wanted if name not in given]:
        raise InvalidInput(f"{hardware[given[0]]} needs hw:{absent[0]} as well")
    cpu_sets = [hardware[name] for name in wanted[::2]]
    memories = [hardware[name] for name in wanted[1::2]]
    parts = [(guest_cpus(*cpus, count), int(memory.text)) for cpus, memory in zip(cpu_sets, memories, strict=True)]
    if sorted(cpu for cpus, _ in parts for cpu in cpus) != list(range(count)):
        raise InvalidInput(f"{', '.join(map(str, cpu_sets))} must name each of the CPUs 0-{count - 1} once")
    if sum(memory for _, memory in parts) != memory_mb:
        raise InvalidInput(f"{', '.join(map(str, memories))} must add up to the guest's {memory_mb} MiB")
    return parts
