"""The rules of docs/shapes.md as a plain check, and a search that tries everything against it."""

from itertools import combinations, permutations, product

from roost.common.claims import CellClaim
from tests.sched.fitting.random_cases import GPU


def core_of(cell, cpu):
    return set(next(core for core in cell.cores if cpu in core))


def ordinary_mb(cell):
    return cell.memory_mb - sum(size * count for size, count in cell.huge_pages.items()) // 1024


def ratio(spec, name):
    return spec.inventories[name].allocation_ratio if name in spec.inventories else 1


def free_cpus(cell, claims):
    return set(cell.dedicated_cpus).difference(*(claim.exclusive_cpus for claim in claims))


def cpus_valid(cell, claims, guest, part, placed, emulator):
    free, pins = free_cpus(cell, claims), list(placed.pins.values())
    mine = [*pins, *placed.idle_cpus, *emulator]
    if len(pins) != part.pinned or len(set(mine)) < len(mine) or not set(mine) <= free:
        return False
    cores = [core_of(cell, cpu) for cpu in pins]
    if guest.threads == "isolate":
        return sorted(cpu for core in cores for cpu in core) == sorted([*pins, *placed.idle_cpus])
    return not placed.idle_cpus and (guest.threads != "require" or all(len(core & free) > 1 for core in cores))


def limits_valid(spec, cell, claims, guest, part, size):
    here = [each for claim in claims for each in claim.cells if each.cell == cell.id]
    floating = part.floating + sum(len(each.vcpus) - len(each.pins) for each in here)
    shared = len(cell.shared_cpus)
    if part.floating and (part.floating > shared or floating > shared * ratio(spec, "VCPU")):
        return False
    allowed = {None: size == 0, "small": size == 0, "large": size > 0, "any": True}.get(
        guest.pages, size == guest.pages
    )
    total = cell.huge_pages.get(size, 0) * size // 1024 if size else ordinary_mb(cell)
    limit = total * (1 if guest.pinned or guest.pages else ratio(spec, "MEMORY_MB"))
    used = sum(each.memory_mb for each in here if each.page_size_kb == size)
    return allowed and part.memory_mb * 1024 % (size or 1) == 0 and part.memory_mb <= min(total, limit - used)


def usable_devices(spec, claims, guest, cells):
    sockets = {cell.socket for cell in cells}
    places = {
        "required": {cell.id for cell in cells},
        "legacy": {None, *(cell.id for cell in cells)},
        "socket": {cell.id for cell in spec.facts.cells if cell.socket in sockets},
        "preferred": {device.cell for device in spec.devices},
    }[guest.affinity]
    return {d.id for d in spec.devices if d.cell in places and not any(d.id in claim.allocations for claim in claims)}


def is_valid(spec, claims, guest, claim):
    by_id = {cell.id: cell for cell in spec.facts.cells}
    cells = [by_id[placed.cell] for placed in claim.cells]
    amounts = {
        "VCPU": guest.floating,
        "PCPU": len(claim.exclusive_cpus),
        "MEMORY_MB": guest.resources["MEMORY_MB"],
        GPU: guest.gpus,
    }
    return (
        len({cell.id for cell in cells}) == len(guest.parts)
        and claim.resources == {name: amount for name, amount in amounts.items() if amount}
        and [cpu for placed in claim.cells for cpu in placed.vcpus] == list(range(guest.resources["VCPU"]))
        and len(claim.emulator_cpus) == guest.emulator
        and len(claim.devices) == guest.gpus
        and claim.devices.keys() <= usable_devices(spec, claims, guest, cells)
        and all(
            (placed.memory_mb, tuple(placed.pins)) == (part.memory_mb, placed.vcpus[: part.pinned])
            and cpus_valid(cell, claims, guest, part, placed, claim.emulator_cpus if index == 0 else ())
            and limits_valid(spec, cell, claims, guest, part, placed.page_size_kb)
            for index, (cell, part, placed) in enumerate(zip(cells, guest.parts, claim.cells, strict=True))
        )
    )


def can_fit(spec, claims, guest):
    fitting = [
        [cell.id for cell in spec.facts.cells if _part_fits(spec, cell, claims, guest, part, index == 0)]
        for index, part in enumerate(guest.parts)
    ]
    return any(
        all(cell.id in ids for cell, ids in zip(cells, fitting, strict=True))
        and len(usable_devices(spec, claims, guest, cells)) >= guest.gpus
        for cells in permutations(spec.facts.cells, len(guest.parts))
    )


def _part_fits(spec, cell, claims, guest, part, first):
    if not any(limits_valid(spec, cell, claims, guest, part, size) for size in (0, *cell.huge_pages)):
        return False
    free = free_cpus(cell, claims)
    for pins, emulator in product(combinations(free, part.pinned), combinations(free, first and guest.emulator)):
        idle = {cpu for pin in pins for cpu in core_of(cell, pin)} - set(pins) if guest.threads == "isolate" else ()
        if cpus_valid(
            cell, claims, guest, part, CellClaim(cell.id, 0, (), dict(enumerate(pins)), tuple(idle)), emulator
        ):
            return True
    return False
