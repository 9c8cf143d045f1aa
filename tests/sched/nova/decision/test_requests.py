"""What Nova asks for, and what it gets back."""

import json
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.rig.ledger import new_id
from tests.rig.needs import ROOT, peer
from tests.sched.nova.functional.tally import Tally
from tests.sched.nova.mock_nova import STOCK, TOKEN, group_of, obj

SMALL = {"VCPU": 2, "MEMORY_MB": 1024, "DISK_GB": 10}
BANDWIDTH = "NET_BW_EGR_KILOBIT_PER_SEC"


def test_a_boot_is_claimed_and_its_alternates_are_not(nova, caplog):
    caplog.set_level(logging.DEBUG)
    instance = new_id()
    [[chosen, alternate]] = nova.select([instance], flavor={"ephemeral_gb": 3, "swap": 1025})
    host, amounts = chosen["service_host"], SMALL | {"DISK_GB": 15}
    key = nova.nodes[host]
    assert (chosen["compute_node_uuid"], chosen["nodename"]) == (key, f"{host}.node")
    assert (chosen["cell_uuid"], chosen["availability_zone"]) == (nova.cells["cell1"], "nova")
    claimed = {"allocations": {key: {"resources": amounts}}, "mappings": {"": [key]}}
    assert json.loads(chosen["allocation_request"]) == claimed
    assert {host, alternate["service_host"]} == {"a", "b"}
    assert nova.held(instance) == {host: amounts}
    consumer = nova.view("GET", f"/allocations/{instance}")
    assert (consumer["project_id"], consumer["user_id"]) == ("project", "user")
    assert instance in caplog.text
    assert TOKEN not in caplog.text

    nova.select([on_volume := new_id()], is_bfv=True)
    assert list(nova.held(on_volume).values()) == [{"VCPU": 2, "MEMORY_MB": 1024}]


def test_a_refusal_holds_nothing_and_names_no_host(nova):
    instances = [new_id() for _ in range(9)]
    assert "room for only 8 of the instances" in nova.refusal(instances=instances)
    assert not any(map(nova.held, instances))
    assert nova.refusal(flavor={"vcpus": 9}) == (
        "No valid host was found. Roost: no node can ever fit it (2 nodes > VCPU 0); the nearest is short of 1 VCPU"
    )


def test_a_refusal_gives_the_shortage_where_only_one_provider_can_serve(nova_with):
    nova = nova_with(hosts=["a"])
    pool, shared = nova.add_provider("pool", {"DISK_GB": STOCK["DISK_GB"]}, ["MISC_SHARES_VIA_AGGREGATE"]), [new_id()]
    for key in (pool, nova.nodes["a"]):
        generation = nova.view("GET", f"/resource_providers/{key}")["generation"]
        body = {"aggregates": shared, "resource_provider_generation": generation}
        nova.view("PUT", f"/resource_providers/{key}/aggregates", body)
    refusal = nova.refusal(flavor={"root_gb": STOCK["DISK_GB"] + 5, "ephemeral_gb": 0, "swap": 0})
    assert refusal.endswith("no node can ever fit it (1 nodes > fit 0); the nearest is short of 5 DISK_GB")


def test_what_nova_scheduler_passes_over_does_not_keep_a_server_from_moving(nova):
    specs = {
        "hw:cpu_polcy": "dedicated",
        "HW:cpu_policy": "dedicated",
        "hw:numa_mempolicy": "strict",
        "hw:numa_cpus.1": "0",
        "hw:watchdog_action": "bark",
        "hw:cpu_cores": "0",
        "hw:mem_page_size": "",
        "hw:mem_encryption": "perhaps",
        "pci_passthrough:aliases": "gpu:1",
        "resources:gpu": "1",
        "resources:VGPU": "one",
        "trait:HW_CPU_X86_AVX": "preferred",
        "group_policy": "apart",
        "quota:disk_read_bytes_sec": ">= lots",
    }
    nova.allocate(server := new_id(), "a", SMALL)
    nova.select([server], specs=specs, ignore_hosts=["a"])
    assert nova.held(server) == {"a": SMALL, "b": SMALL}


def test_a_refusal_that_is_not_about_room_says_so(nova):
    nova.add_host("new", mapped=False)
    nova.add_cell("cell2")
    nova.add_host("far", cell="cell2")
    nova.sql("cell1", "UPDATE services SET disabled = 1, disabled_reason = 'secret' WHERE host = 'b'")
    nova.announce()
    own = obj(uuid=nova.cells["cell1"])
    for host, cause in {
        "new": "the host is mapped to no cell: run nova-manage cell_v2 discover_hosts",
        "far": "no such host is in the server's cell",
        "b": "every host that could take it is disabled or down",
        "typo": "no host has the requested name",
        "a": "there is no other host to go to",
    }.items():
        refusal = nova.refusal(destination={"host": host, "cell": own}, ignore_hosts=["a"])
        assert refusal.startswith(f"No valid host was found. Roost: {cause} (4 nodes > requested host")
        assert "secret" not in refusal


def test_a_tpm_needs_only_the_traits_that_a_hosts_release_reports(nova_with):
    version, model, secret = (f"COMPUTE_SECURITY_TPM_{end}" for end in ("2_0", "", "SECRET_SECURITY_"))
    nova = nova_with({"scheduler": {"max_attempts": 9}})
    nova.add_host("nova29", traits=[version])
    nova.add_host("nova32", traits=[version, f"{model}TIS"])
    nova.add_host("nova34", traits=[version, f"{model}TIS", f"{model}CRB", f"{secret}USER", f"{secret}HOST"])
    nova.add_host("no-user", traits=[version, f"{model}TIS", f"{secret}HOST"])
    nova.add_host("no-way", traits=[version, f"{model}TIS", "OWNER_NOVA"])
    nova.add_host("no-model", traits=[version, f"{secret}USER", "OWNER_NOVA"])
    tpm = {"hw:tpm_version": "2.0"}
    assert nova.offers(specs=tpm) == nova.offers(image={"hw_tpm_version": "2.0"}) == ["nova29", "nova32", "nova34"]
    assert nova.offers(specs=tpm | {"hw:tpm_model": "tpm-crb"}) == ["nova29", "nova34"]
    assert nova.offers(specs=tpm | {"hw:tpm_secret_security": "host"}) == ["no-user", "nova34"]
    assert nova.offers(specs=tpm | {f"trait:{model}TIS": "required"}) == ["nova32", "nova34"]
    assert "TPM_1_2 0" in nova.refusal(specs={"hw:tpm_version": "1.2"})


def test_what_cannot_be_honoured_is_refused_by_name(nova):
    assert "hw:cpu_policy must be" in nova.refusal(specs={"hw:cpu_policy": "dedicted"})
    assert "flavor.vcpus" in nova.refusal(flavor={"vcpus": "two"})
    assert "group.policy" in nova.refusal(group=group_of("scatter"))
    assert "same id twice" in nova.refusal(instances=[new_id()] * 2)
    spread = obj(requester_id="port", use_same_provider=False, resources={BANDWIDTH: 1})
    assert "request group port" in nova.refusal(requested_resources=[spread])


def test_features_need_their_traits(nova):
    traits = ["COMPUTE_SECURITY_UEFI_SECURE_BOOT", "COMPUTE_SECURITY_STATELESS_FIRMWARE", "HW_CPU_X86_AVX2"]
    nova.add_host("c", traits=traits)
    assert nova.offers(specs={"os:secure_boot": "required"}) == ["c"]
    assert nova.offers(image={"hw_firmware_stateless": True, "os_command_line": "a\nb"}) == ["c"]
    assert nova.offers(image={"traits_required": ["HW_CPU_X86_AVX2"]}) == ["c"]
    assert nova.offers(request_level_params=obj(root_forbidden=["HW_CPU_X86_AVX2"])) == ["a", "b"]
    assert "HW_CPU_X86_AMD_SEV" in nova.refusal(specs={"hw:mem_encryption": "true"})


def test_named_hosts_and_aggregates(nova):
    rack = nova.add_aggregate("rack", ["b"])
    nova.announce()
    assert nova.offers(ignore_hosts=["A"]) == ["b"]
    assert nova.offers(destination={"host": "a", "node": None}) == ["a"]
    assert nova.offers(destination={"node": "b.node"}) == ["b"]
    assert nova.offers(destination={"aggregates": [f"{new_id()},{rack}"]}) == ["b"]
    assert nova.offers(destination={"forbidden_aggregates": [rack]}) == ["a"]
    assert "requested host 0" in nova.refusal(destination={"host": "nowhere"})
    arm = {"hw_architecture": "aarch64"}
    assert "image aarch64 0" in nova.refusal(destination={"host": "a"}, image=arm)
    assert nova.offers(force_hosts=["a"], image=arm) == ["a"]
    assert "VCPU 0" in nova.refusal(force_hosts=["a"], flavor={"vcpus": 9})


def test_a_port_gets_a_provider_of_its_own_host(nova):
    nic = nova.add_provider("b:nic", {BANDWIDTH: 1000}, parent=nova.nodes["b"])
    port = new_id()
    groups = [obj(requester_id=port, resources={BANDWIDTH: 600})]
    [[chosen]] = nova.select([instance := new_id()], requested_resources=groups)
    assert json.loads(chosen["allocation_request"])["mappings"] == {"": [nova.nodes["b"]], port: [nic]}
    assert nova.held(instance) == {"b": SMALL, nic: {BANDWIDTH: 600}}
    assert f"{BANDWIDTH} 0" in nova.refusal(requested_resources=groups)


def test_an_evacuation_keeps_the_source_and_a_rebuild_claims_nothing(nova):
    nova.allocate(instance := new_id(), "a", STOCK)
    rebuild = {"scheduler_hints": {"_nova_check_type": ["rebuild"]}, "force_hosts": ["a"], "force_nodes": ["a.node"]}
    [[kept]] = nova.select([instance], **rebuild)
    assert (kept["service_host"], kept["allocation_request"]) == ("a", "null")
    assert "image aarch64 0" in nova.refusal(instances=[instance], image={"hw_architecture": "aarch64"}, **rebuild)
    assert nova.held(instance) == {"a": STOCK}
    nova.select([instance], ignore_hosts=["a"])
    assert nova.held(instance) == {"a": STOCK, "b": SMALL}


def test_concurrent_members_of_a_group_do_not_collide(nova):
    group = group_of("anti-affinity", _rules={"max_server_per_host": "2"})

    def attempt(_):
        try:
            return nova.hosts_for(1, group=group)[0]
        except Exception as refusal:
            return "refused" if "anti-affinity 0" in str(refusal) else str(refusal)

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(attempt, range(6))) == ["a", "a", "b", "b", "refused", "refused"]


def test_members_count_wherever_nova_put_them(nova):
    nova.allocate(member := new_id(), "a", SMALL)
    assert nova.offers(group=group_of("anti-affinity", members=[member])) == ["b"]
    assert nova.offers(group=group_of("affinity", members=[member])) == ["a"]
    assert nova.offers(group=group_of("anti-affinity", hosts=["b"])) == ["a"]
    moving = {"cell": obj(uuid=nova.cells["cell1"])}
    assert nova.offers(group=group_of("anti-affinity", hosts=["b"]), destination=moving) == ["a", "b"]


@pytest.mark.peers
def test_a_part_of_novas_own_functional_tests():
    peer("openstack")
    names = Path(__file__).parent.with_name("functional").joinpath("short_run.txt").read_text().split()
    command = [sys.executable, "-m", "tests.sched.nova.functional", *names]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert f"in all: {len(names) - 1} passed, 1 failed, 0 skipped" in ran.stdout


def test_a_functional_run_accepts_only_the_listed_failures():
    tally = Tally(dict.fromkeys(["a.known", "a.mended", "a.changed", "a.gone", "b.not_run"], "the cause"))
    results = {
        "a.good": ("passed", ""),
        "a.known": ("failed", "it shows the cause"),
        "a.mended": ("passed", ""),
        "a.changed": ("failed", "another cause"),
        "a.new": ("failed", "the cause"),
    }
    tally.expect(["a"], results)
    for test, result in results.items():
        tally.add(test, *result)
    assert tally.surprises == [
        "is listed, but Nova has no such test: a.gone",
        "is listed, but passed: a.mended",
        "failed, but not for the listed reason: a.changed",
        "failed, and is not listed: a.new",
    ]
