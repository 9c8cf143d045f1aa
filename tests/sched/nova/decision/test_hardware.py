"""NUMA cells and PCI devices, which nova-compute gives out by itself."""

import json

import pytest

from tests.rig.ledger import new_id
from tests.sched.nova.mock_nova import STOCK, obj, topology

PINNED = {"hw:cpu_policy": "dedicated"}
WITH_PCPU = STOCK | {"PCPU": 100}
NO_ROOM = "NUMATopologyFilter 0"


def pools(*changes):
    pool = {"vendor_id": "10de", "product_id": "20f1", "count": 1, "tags": {"dev_type": "type-PCI"}}
    return json.dumps(obj(objects=[obj(**pool | change) for change in changes]))


def asking(policy="legacy", request_id=None, alias=None, **spec):
    request = obj(
        count=1, spec=[{"vendor_id": "10DE", **spec}], numa_policy=policy, request_id=request_id, alias_name=alias
    )
    return obj(requests=[request])


def test_a_guests_cells_count_once_before_and_after_nova_records_it(nova):
    nova.add_host("n", stock=WITH_PCPU, numa_topology=topology({}, {}))
    [[first]] = nova.select([instance := new_id()], specs=PINNED)
    limits = first["limits"]["nova_object.data"]["numa_topology"]["nova_object.data"]
    assert limits == {"cpu_allocation_ratio": 1.0, "ram_allocation_ratio": 1.0}
    assert "room for only 1" in nova.refusal(instances=[new_id(), new_id()], specs=PINNED)

    # nova-compute takes the cell that Roost did not.
    nova.update_node("n", "numa_topology", topology({}, {"pinned_cpus": [6, 7], "memory_usage": 1024}))
    nova.insert("cell1", "instances", uuid=instance, node="n.node")
    nova.announce()
    assert nova.hosts_for(1, specs=PINNED) == ["n"]
    message = nova.refusal(specs=PINNED)
    assert NO_ROOM in message
    assert "no node has room for it now" in message


def test_huge_pages_that_are_used_or_reserved_are_not_offered(nova):
    pages = [obj(size_kb=4, total=1024 * 256), obj(size_kb=2048, total=2048, used=1024, reserved=512)]
    nova.add_host("n", numa_topology=topology({"mempages": pages, "memory_usage": 2048}))
    large = {"hw:mem_page_size": "large"}
    assert nova.offers(specs=large) == ["n"]
    assert NO_ROOM in nova.refusal(specs=large, flavor={"memory_mb": 1026})


def test_thread_policies_follow_the_hosts_trait(nova):
    threads = topology({"pcpuset": [2, 3, 4, 5], "siblings": [[2, 3], [4, 5]]})
    nova.add_host("smt", stock=WITH_PCPU, traits=["HW_CPU_HYPERTHREADING"], numa_topology=threads)
    nova.add_host("plain", stock=WITH_PCPU, numa_topology=topology({}))
    assert nova.offers(specs=PINNED) == ["plain", "smt"]
    assert nova.offers(specs=PINNED | {"hw:cpu_thread_policy": "isolate"}) == ["plain"]
    assert nova.offers(specs=PINNED, image={"hw_cpu_thread_policy": "require"}) == ["smt"]


def test_an_image_may_lay_out_the_cells(nova):
    nova.add_host("n", numa_topology=topology({}, {}))
    image = {"hw_numa_nodes": 2, "hw_numa_cpus": [[0], [2, 1]], "hw_numa_mem": [256, 768]}
    assert nova.offers(image=image, flavor={"vcpus": 3}) == ["n"]
    assert NO_ROOM in nova.refusal(image=image | {"hw_numa_cpus": [[0], [1, 2, 3]]}, flavor={"vcpus": 4})


def test_pci_pools_and_networks_must_be_near_cells_with_room(nova):
    cells = topology({"pinned_cpus": [2], "network_metadata": obj(physnets=["red"], tunneled=False)}, {})
    nova.add_host("n", stock=WITH_PCPU, numa_topology=cells, pci_stats=pools({"numa_node": 0}))
    nova.add_host("pf", pci_stats=pools({"tags": {"dev_type": "type-PF"}}))
    alias = {"pci_passthrough:alias": "gpu:1"}
    assert nova.offers(specs=alias, pci_requests=asking()) == ["n"]
    assert nova.offers(pci_requests=asking(dev_type="type-PF")) == ["pf"]
    assert "room for only 1" in nova.refusal(instances=[new_id(), new_id()], pci_requests=asking())
    assert "PCI devices and networks 0" in nova.refusal(specs=PINNED, pci_requests=asking())
    assert nova.offers(specs=PINNED, pci_requests=asking("preferred")) == ["n"]
    assert "PCI devices and networks 0" in nova.refusal(specs=PINNED, network_metadata=obj(physnets=["red"]))
    assert nova.offers(specs=PINNED, network_metadata=obj(physnets=["blue"])) == ["n"]


def test_a_device_in_placement_is_taken_from_the_guests_cell(nova):
    nova.add_host("n", stock=WITH_PCPU, numa_topology=topology({"pinned_cpus": [2]}, {}))
    devices = [nova.add_provider(f"gpu{n}", {"CUSTOM_GPU": 1}, parent=nova.nodes["n"]) for n in (0, 1)]
    nova.update_node("n", "pci_stats", pools(*({"numa_node": n, "tags": {"rp_uuid": devices[n]}} for n in (0, 1))))
    request_id, instance = new_id(), new_id()
    groups = [obj(requester_id=f"{request_id}-0", resources={"CUSTOM_GPU": 1})]
    nova.select([instance], specs=PINNED, pci_requests=asking("required", request_id), requested_resources=groups)
    assert nova.held(instance).keys() == {"n", devices[1]}


@pytest.mark.parametrize("good", [0, 1])
@pytest.mark.parametrize("cause", ["tag", "type", "no cell", "network", "port"])
def test_a_device_in_placement_is_one_that_nova_compute_would_give(nova, cause, good):
    cells, right, wrong = [{}, {}], {"numa_node": good, "tags": {}}, {"numa_node": 1 - good, "tags": {}}
    request_id, instance, others, spec, fields = new_id(), new_id(), [], {}, {}
    if cause == "tag":
        right["tags"] = spec = {"live_migratable": "true"}
    elif cause == "type":
        wrong["tags"] = {"dev_type": "type-PF"}
    elif cause == "no cell":
        wrong["numa_node"] = None
    elif cause == "network":
        fields["network_metadata"] = cells[good]["network_metadata"] = obj(physnets=["red"])
    else:
        others = [{"numa_node": good, "vendor_id": "8086", "tags": {"physical_network": "red"}}]
    requests = asking("required", request_id, "gpu", **spec)
    requests["nova_object.data"]["requests"] += [obj(count=1, spec=[port["tags"]]) for port in others]

    nova.add_host("n", stock=WITH_PCPU, numa_topology=topology(*cells))
    devices = [nova.add_provider(f"gpu{n}", {"CUSTOM_GPU": 1}, parent=nova.nodes["n"]) for n in (0, 1)]
    for pool, device in ((right, devices[good]), (wrong, devices[1 - good])):
        pool["tags"] = pool["tags"] | {"rp_uuid": device}
    nova.update_node("n", "pci_stats", pools(right, wrong, *others))
    groups = [obj(requester_id=f"{request_id}-0", resources={"CUSTOM_GPU": 1})]
    nova.select([instance], specs=PINNED, pci_requests=requests, requested_resources=groups, **fields)
    assert nova.held(instance).keys() == {"n", devices[good]}


def test_a_flavors_device_is_never_cyborgs_on_a_host_that_marks_its_own(nova):
    request_id = new_id()
    groups = [obj(requester_id=f"{request_id}-0", resources={"CUSTOM_GPU": 1})]
    request = {"pci_requests": asking(request_id=request_id, alias="gpu"), "requested_resources": groups}

    def given():
        nova.select([instance := new_id()], **request)
        return nova.held(instance).keys()

    nova.add_host("new", traits=["OWNER_NOVA"], pci_stats=pools({"count": 9}))
    nova.add_host("old", pci_stats=pools({"count": 9}))
    nova.add_provider("cyborg's", {"CUSTOM_GPU": 1}, parent=nova.nodes["new"])
    novas = nova.add_provider("nova's", {"CUSTOM_GPU": 2}, ["OWNER_NOVA"], parent=nova.nodes["new"])
    unmarked = nova.add_provider("unmarked", {"CUSTOM_GPU": 1}, parent=nova.nodes["old"])
    assert [given(), given(), given()] == [{"new", novas}, {"new", novas}, {"old", unmarked}]
    nova.refusal(**request)


@pytest.mark.parametrize("disabled", [None, False, True])
def test_a_pinned_guest_falls_back_to_a_host_that_has_no_pcpu(nova_with, disabled):
    nova = nova_with({} if disabled is None else {"workarounds": {"disable_fallback_pcpu_query": disabled}})
    every = list(range(6))
    legacy = topology({"cpuset": every, "pcpuset": every, "siblings": [[0, 1], [2, 3], [4, 5]]})
    nova.add_host("legacy", numa_topology=legacy, traits=["HW_CPU_HYPERTHREADING"])
    nova.add_host("modern", stock=STOCK | {"PCPU": 2}, numa_topology=topology({}))
    assert nova.hosts_for(1, specs=PINNED) == ["modern"]
    assert "PCPU 0" in nova.refusal(specs={"resources:PCPU": "2"})
    if disabled:
        assert "PCPU 0" in nova.refusal(specs=PINNED)
        return
    for specs in (PINNED, PINNED | {"hw:cpu_thread_policy": "isolate"}):
        nova.select([instance := new_id()], specs=specs)
        assert nova.held(instance) == {"legacy": {"VCPU": 2, "MEMORY_MB": 1024, "DISK_GB": 10}}
    assert NO_ROOM in nova.refusal(specs=PINNED)
