"""Run by the peer's Python: reads cases as JSON, and prints whether Nova's NUMA fitting passes each."""

import itertools
import json
import sys

from oslo_utils import netutils

# Importing Nova's configuration would otherwise open a socket to guess this machine's address.
netutils.get_my_ipv4 = lambda: "127.0.0.1"
netutils.get_my_ipv6 = lambda: "::1"

from nova import conf, exception, objects  # noqa: E402
from nova.pci import request, stats  # noqa: E402
from nova.virt import hardware  # noqa: E402


def topology_of(cells):
    return objects.NUMATopology(
        cells=[
            objects.NUMACell(
                id=cell["id"],
                socket=cell["socket"],
                cpuset=set(cell["shared"]),
                pcpuset=set(cell["dedicated"]),
                pinned_cpus=set(cell["taken"]),
                siblings=[set(core) for core in cell["cores"]],
                cpu_usage=cell["floating"],
                memory=cell["memory_mb"],
                memory_usage=sum(size * used for size, _, used in cell["pages"]) // 1024,
                mempages=[objects.NUMAPagesTopology(size_kb=s, total=t, used=u) for s, t, u in cell["pages"]],
            )
            for cell in cells
        ]
    )


def fit_cell(*arguments):
    try:
        return hardware._numa_fit_instance_cell(*arguments)
    except exception.MemoryPageSizeNotSupported:
        return None


def fits(case, alias):
    """The verdict of Nova's search and, if Roost's differs, that of Nova's rules on a fresh guest for each attempt."""
    specs, image = case["extra_specs"], objects.ImageMeta.from_dict({})
    flavor = objects.Flavor(vcpus=case["VCPU"], memory_mb=case["MEMORY_MB"], extra_specs=specs)
    host = topology_of(case["cells"])
    ids = {"vendor_id": alias["vendor_id"], "product_id": alias["product_id"]}
    pools = [objects.PciDevicePool(numa_node=cell, count=1, tags={}, **ids) for cell in case["free_devices"]]
    wanted = request.get_pci_requests_from_flavor(flavor, hardware.get_pci_numa_policy_constraint(flavor, image))
    limits = objects.NUMATopologyLimits(cpu_allocation_ratio=case["cpu_ratio"], ram_allocation_ratio=case["ram_ratio"])
    devices = stats.PciDeviceStats(host, stats=pools)
    guest = hardware.numa_get_constraints(flavor, image)

    def fits_afresh(cells):
        parts = [
            fit_cell(cell, part.obj_clone(), limits, int(guest.emulator_threads_isolated and index == 0))
            for index, (cell, part) in enumerate(zip(cells, guest.cells, strict=True))
        ]
        return all(parts) and devices.support_requests(wanted.requests, None, parts)

    searched = bool(hardware.numa_fit_instance_to_host(host, guest.obj_clone(), None, limits, wanted.requests, devices))
    if searched == case["roost_fits"]:
        return searched, None
    return searched, any(map(fits_afresh, itertools.permutations(host.cells, len(guest.cells))))


if __name__ == "__main__":
    given = json.load(sys.stdin)
    objects.register_all()
    conf.CONF([], default_config_files=[], default_config_dirs=[])
    conf.CONF.set_override("alias", [json.dumps(given["alias"])], group="pci")
    print(json.dumps([fits(case, given["alias"]) for case in given["cases"]]))
