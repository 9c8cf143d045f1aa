"""`roost explain` and `roost capacity` under Nova."""

from types import SimpleNamespace

import pytest

from roost.common.context import Role
from roost.common.http.tokens import Tokens
from tests.rig.ledger import new_id
from tests.sched.nova.decision.test_hardware import PINNED, pools
from tests.sched.nova.mock_nova import STOCK, ago, topology

SHAPE = ("--vcpus", "2", "--ram", "1024")


def test_they_answer_for_novas_hosts_and_flavors_and_change_nothing(nova, cli):
    nova.add_flavor("m1 small/2")
    nova.add_server("old", "a")
    before = nova.view("GET", "/resource_providers")
    for flavor in ("m1 small/2", "id-m1 small/2"):
        assert cli(nova.cloud, "explain", "--flavor", flavor).out.startswith("It would go to b.node.")
    assert cli(nova.cloud, "capacity", "--flavor", "m1 small/2").out.startswith("7 more fit.")
    assert cli(nova.cloud, "capacity", "--flavor", "m1 small/2", "--vcpus", "4").out.startswith("3 more fit.")
    refused = cli(nova.cloud, "explain", "--vcpus", "9", "--node", "a.node")
    assert (refused.status, refused.out.splitlines()[0]) == (1, "No node can ever fit it, even empty and in service.")
    assert "a.node is short of 3 VCPU" in refused.out
    assert nova.view("GET", "/resource_providers") == before
    nova.sql("cell1", "UPDATE services SET disabled = 1")
    nova.announce()
    assert cli(nova.cloud, "explain", *SHAPE).out.startswith("Every host that could take it is disabled or down.")


def test_the_filters_are_those_of_nova_conf_and_the_project_is_novas(nova_with, cli):
    nova = nova_with({"filter_scheduler": {"enabled_filters": "AggregateMultiTenancyIsolation"}})
    nova.add_aggregate("private", ["a", "b"], filter_tenant_id="f00d")
    nova.announce()
    cli(nova.cloud, "quota", "set", "*", "VCPU=1")  # Roost's own quotas do not bind Nova
    assert "tenant isolation" in cli(nova.cloud, "explain", *SHAPE).out
    assert cli(nova.cloud, "explain", *SHAPE, "--project", "f00d").status == 0
    assert cli(nova.cloud, "capacity", *SHAPE, "--project", "f00d", "-f", "json").json["fits"] == 8


def test_groups_aliases_and_both_kinds_of_pinning_host_count(nova_with, cli):
    nova = nova_with({"pci": {"alias": '{"name": "gpu", "vendor_id": "10de", "device_type": "type-PCI"}'}})
    nova.add_host("modern", stock=STOCK | {"PCPU": 2}, numa_topology=topology({}), pci_stats=pools({"count": 3}))
    nova.add_host("legacy", numa_topology=topology({"pcpuset": [0, 1, 2, 3], "cpuset": [0, 1, 2, 3]}))
    nova.add_group("web", "anti-affinity", [nova.add_server("web", "a")])
    nova.add_flavor("pinned", PINNED)
    nova.announce()

    def fits(*words):
        return cli(nova.cloud, "capacity", *words, "-f", "json").json["fits"]

    assert fits(*SHAPE, "--group", "web") == 3
    assert fits(*SHAPE, "--property", "pci_passthrough:alias=gpu:1") == 3
    assert fits("--flavor", "pinned") == 3
    standing = cli(nova.cloud, "explain", "--flavor", "pinned", "--node", "legacy.node", "-f", "json").json["standing"]
    assert standing["candidate"]["allocations"]["legacy.node"]["VCPU"] == 2


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--flavor", "smal"], 1, "Nova has no flavor 'smal'; did you mean small?"),
        ([*SHAPE, "--group", "none"], 1, "Nova has no server group 'none'"),
        ([*SHAPE, "--preemptible"], 2, "Nova's requests have no preemptible"),
        ([*SHAPE, "--property", "hw:cpu_polcy=dedicated"], 2, "did you mean hw:cpu_policy"),
        ([*SHAPE, "--property", "pci_passthrough:alias=gpu:1"], 2, "has no [pci] alias 'gpu'"),
        (["--server", "web-1"], 2, "--server takes the id that `openstack server list` shows"),
        (["--server", new_id()], 1, "Nova has no server"),
        (["--server", new_id(), "--vcpus", "2"], 2, "and not --vcpus"),
    ],
)
def test_a_bad_question_names_its_fault(nova, cli, words, status, message):
    nova.add_flavor("small")
    ran = cli(nova.cloud, "explain", *words)
    assert (ran.status, message in ran.err) == (status, True), ran.err


def test_a_ticket_about_a_boot_gets_the_fault_of_then_and_the_answer_of_now(nova, cli):
    failed = nova.add_server("db", None, "error", "cell0", specs={"trait:HW_CPU_X86_AVX2": "required", "hw:typo": "1"})
    nova.insert("cell0", "instance_faults", instance_uuid=failed, created_at=ago(), message="No valid host was found.")
    ran = cli(nova.cloud, "explain", "--server", f" {failed.upper()} ")
    assert ran.status == 1
    for words in (
        "db, a small of the project project, is error.",
        ": No valid host was found.",
        "If it were to boot now:",
    ):
        assert words in ran.out
    assert "lacks the trait HW_CPU_X86_AVX2" in ran.out
    assert "passes over the unknown extra spec 'hw:typo'" in ran.out
    nova.add_host("c", traits=["HW_CPU_X86_AVX2"])
    nova.announce()
    assert "It would go to c.node." in cli(nova.cloud, "explain", "--server", failed).out

    batch = nova.add_server("many-1", None, "error", "cell0", num_instances=13)
    assert "There is room for only 12 of" in cli(nova.cloud, "explain", "--server", batch).out
    assert not nova.held(batch)


def test_a_ticket_about_a_running_server_is_about_a_move_or_a_resize(nova, cli):
    first, second = nova.add_server("web-1", "a", force_hosts=["a"]), nova.add_server("web-2", "b")
    nova.add_flavor("large", vcpus=7)
    assert "It would go to b.node." in cli(nova.cloud, "explain", "--server", first).out
    resize = cli(nova.cloud, "explain", "--server", first, "--flavor", "large", "-f", "json").json
    assert (resize["server"]["question"], resize["fits"]) == ("resize", False)
    nova.add_group("web", "anti-affinity", [first, second])
    answer = cli(nova.cloud, "explain", "--server", first, "-f", "json").json
    assert (answer["server"]["question"], answer["steps"][-1]) == ("move", {"rule": "anti-affinity", "left": 0})
    shelved = nova.add_server("resting", None, "shelved_offloaded")
    assert "If it were to be unshelved now" in cli(nova.cloud, "explain", "--server", shelved).out


def test_a_tenant_sees_its_own_servers_and_flavors_and_no_host(nova, cli):
    own, other = nova.add_server("own", "a", flavor={"vcpus": 8}), nova.add_server("theirs", "b", project_id="other")
    nova.add_flavor("granted", projects=["project"])
    nova.add_flavor("private", projects=["other"])
    nova.add_group("theirs", "affinity", project="other")
    token = Tokens(nova.cloud.database).create("tenant", Role.MEMBER, "project")

    def explain(*words):
        return cli(SimpleNamespace(env=nova.cloud.env | {"ROOST_TOKEN": token}), "explain", *words)

    for ran, status in ((explain("--server", own, "-f", "json"), 1), (explain("--flavor", "granted", "-f", "json"), 0)):
        assert (ran.status, ".node" in ran.out, '"a"' in ran.out) == (status, False, False)
    assert explain("--server", own).out.splitlines()[0] == "own, a small of the project project, is active."
    assert "Nova has no server" in explain("--server", other).err
    assert explain("--flavor", "private").err.endswith("Nova has no flavor 'private'\n")
    assert "no server group" in explain(*SHAPE, "--group", "theirs").err
    for words in (
        ["--project", "other"],
        ["--node", "a.node"],
        ["--force-node", "a.node"],
        ["--property", "capabilities:host=a"],
        ["--hint", "query=[]"],
    ):
        assert "the caller" in explain(*SHAPE, *words).err
    nova.insert("cell1", "instance_faults", instance_uuid=own, created_at=ago(), message="b.node is unavailable")
    assert [
        "b.node is unav" in ran.out for ran in (explain("--server", own), cli(nova.cloud, "explain", "--server", own))
    ] == [False, True]
    nova.sql("api", "DROP TABLE flavors")
    assert explain("--flavor", "granted").err.startswith("roost: Nova cannot be read now;")


def test_beside_agents_a_question_is_about_their_nodes_unless_it_says_nova(nova_with, local_cloud, cli):
    fleet = {"nodes": [{"name": "own", "count": 1, "resources": {"VCPU": 2, "MEMORY_MB": 1024}}]}
    nova = nova_with(fleet=fleet)
    assert cli(nova.cloud, "capacity", *SHAPE).out.startswith("1 more fits.")
    assert cli(nova.cloud, "capacity", *SHAPE, "--nova").out.startswith("8 more fit.")
    assert "own is not one of Nova's hosts" in cli(nova.cloud, "explain", *SHAPE, "--nova", "--node", "own").out
    assert [
        len(cli(nova.cloud, "plan", "lose", "--each", "node", *more, "-f", "json").json["cases"])
        for more in ([], ["--nova"])
    ] == [1, 2]
    assert "give --nova" in cli(nova.cloud, "plan", "lose", "--node", "a.node").err


def test_with_no_nova_or_no_host_the_answer_says_so(nova_with, local_cloud, cli):
    assert "no nova-compute has reported a host" in cli(nova_with(hosts=()).cloud, "explain", *SHAPE).err
    ran = cli(local_cloud(), "explain", "--server", new_id())
    assert (ran.status, "[nova] config_file is not set" in ran.err) == (2, True)


def test_a_typed_key_that_is_no_misspelling_is_passed_over_with_one_note(nova, cli):
    ran = cli(nova.cloud, "explain", *SHAPE, "--property", "hw:numa_mempolicy=strict", "-f", "json")
    assert ran.json["fits"]
    assert ran.json["ignored"] == ["Roost, like Nova, passes over the unknown extra spec 'hw:numa_mempolicy'"]
