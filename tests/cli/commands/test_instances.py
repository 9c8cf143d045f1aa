"""The `roost` command against a cloud."""

import platform

import pytest

from roost.common.context import Context
from roost.common.instances import Build

FLEET = {"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 8, "MEMORY_MB": 8192, "DISK_GB": 2048}}]}


@pytest.fixture
def cloud(local_cloud):
    return local_cloud(FLEET)


def test_create_show_list_delete(cloud, cli):
    created = cli(cloud, *"instance create web --vcpus 2 --ram 1.5G --disk 1T --wait -f json".split())
    assert created.status == 0
    assert created.json["resources"] == {"VCPU": 2, "MEMORY_MB": 1536, "DISK_GB": 1024}
    assert (created.json["state"], created.json["pinned_cpus"], created.json["reason"]) == ("active", [], None)
    assert cli(cloud, "instance", "show", created.json["id"], "-f", "json").json == created.json
    assert cli(cloud, "instance", "list").out.splitlines()[1].split()[:3] == ["web", "active", "cn-1"]
    assert cli(cloud, "instance", "create", "web", "--vcpus", "1").status == 1

    deleted = cli(cloud, "instance", "delete", "nobody", "web", "--wait")
    assert (deleted.status, deleted.err) == (1, "roost: there is no instance 'nobody'\n")
    assert cli(cloud, "instance", "list", "-f", "json").json == []
    assert cli(cloud, "audit").status == 0


def test_a_batch_that_does_not_fit_fails_whole_and_says_why(cloud, cli):
    ran = cli(cloud, *"instance create web --vcpus 5 --count 3 --wait -f json".split())
    assert (ran.status, [each["state"] for each in ran.json]) == (1, ["error"] * 3)
    assert ran.err.count("room for only 2") == 1
    assert [node["used"]["VCPU"] for node in cli(cloud, "node", "list", "-f", "json").json] == [0, 0]


def test_a_misspelt_node_to_avoid_is_refused(cloud, cli):
    ran = cli(cloud, *"instance create v --vcpus 1 --avoid-node cn-l".split())
    assert (ran.status, "did you mean cn-" in ran.err) == (1, True)
    assert cli(cloud, *"instance create v --vcpus 1 --avoid-node cn-1 --wait -f json".split()).json["node"] == "cn-2"


def test_a_list_of_several_projects_names_them(cloud, cli):
    for project in ("blue", "red"):
        cloud.conductor.build_instances(Context(project_id=project), Build(name="web", resources={"VCPU": 1}))
    lines = cli(cloud, "instance", "list").out.splitlines()
    assert sorted(line.split()[:2] for line in lines) == [["PROJECT", "NAME"], ["blue", "web"], ["red", "web"]]


def test_flavors(cloud, cli):
    assert cli(cloud, *"flavor create small --vcpus 1 --ram 512 --property site:tier=gold".split()).status == 0
    built = cli(cloud, *"instance create v --flavor small --ram 1G --wait -f json".split()).json
    assert (built["resources"], built["extra_specs"]) == ({"VCPU": 1, "MEMORY_MB": 1024}, {"site:tier": "gold"})
    assert "did you mean small?" in cli(cloud, *"instance create w --flavor smal".split()).err
    assert cli(cloud, "flavor", "delete", "small").status == 0
    assert cli(cloud, "flavor", "list", "-f", "json").json == []


def test_a_disabled_node_gets_no_work(cloud, cli):
    assert cli(cloud, "node", "disable", "cn-1", "-f", "json").json["state"] == "disabled"
    assert [cloud.build(name, {"VCPU": 1}).node for name in "ab"] == ["cn-2", "cn-2"]
    assert cli(cloud, "node", "enable", "cn-1", "-f", "json").json["state"] == "up"
    assert cloud.build("c", {"VCPU": 1}).node == "cn-1"
    assert cloud.instance("c").claim in cli(cloud, "node", "show", "cn-1").out


@pytest.mark.parametrize("name", ["a b; $(x) 'q' \"r\" <i>&", "100%25?#", "日本語", "'); DROP TABLE instances; --"])
def test_a_name_stays_text(cloud, cli, name):
    assert cli(cloud, "instance", "create", "--vcpus", "1", "--wait", "--", name).status == 0
    assert cli(cloud, "instance", "show", "-f", "json", "--", name).json["name"] == name
    assert cli(cloud, "instance", "delete", "--wait", "--", name).status == 0


def test_bad_input_is_named_and_holds_nothing(cloud, cli):
    for arguments, named in [
        (["v", "--vcpus", "-1"], "--vcpus"),
        (["v", "--vcpus", "0"], "no resources"),
        (["v", "--vcpus", "99999999999"], "VCPU"),
        (["v", "--ram", "lots"], "--ram"),
        (["v", "--disk", "100M"], "--disk"),
        (["v", "--resource", "VCPUS=1"], "did you mean VCPU?"),
        (["v", "--resource", "VCPU"], "KEY=VALUE"),
        (["v", "--vcpus", "1", "--property", "trait:NO_SUCH=required"], "NO_SUCH"),
        (["v", "--vcpus", "1", "--count", "0"], "count"),
        (["v", "--vcpus", "1", "--count", "1001"], "count"),
        (["a\nb", "--vcpus", "1"], "name"),
        (["a/b", "--vcpus", "1"], "slash"),
        (["v"], "give a shape"),
    ]:
        ran = cli(cloud, "instance", "create", *arguments)
        assert (ran.status, named in ran.err) == (2, True), (arguments, ran.err)
    assert cli(cloud, "audit", "-f", "json").json == {"nodes": 2, "claims": 0, "instances": 0, "differences": []}


def test_the_command_says_what_is_wrong_with_its_environment(cloud, cli, monkeypatch):
    monkeypatch.setenv("ROOST_URL", cloud.url)
    monkeypatch.delenv("ROOST_TOKEN", raising=False)
    assert (cli(None, "node", "list").status, "ROOST_TOKEN" in cli(None, "node", "list").err) == (2, True)
    monkeypatch.setenv("ROOST_TOKEN", "guess")
    assert "token is not valid" in cli(None, "node", "list").err
    cloud.stop("conductor")
    assert "cannot reach the conductor" in cli(None, "node", "list").err
    assert "did you mean instance?" in cli(None, "instanse", "list").err


def test_this_machine_runs_simulated_guests_of_its_own_architecture(local_cloud):
    cloud = local_cloud()
    cloud.start_agent()
    assert cloud.build("own", {"VCPU": 1}, image_properties={"hw_architecture": platform.machine()}).state == "active"
    assert "cannot run m68k" in cloud.build("other", {"VCPU": 1}, image_properties={"hw_architecture": "m68k"}).reason


def test_an_unknown_hw_key_is_served_with_a_warning_and_a_misspelt_one_is_refused(cloud, cli, caplog):
    warning = "Roost ignores the unknown extra spec 'hw:numa_mempolicy'"
    for line in (
        "flavor create nfv --vcpus 1 --property hw:numa_mempolicy=strict",
        "instance create v --flavor nfv --wait",
        "instance resize v --property hw:numa_mempolicy=preferred --wait",
    ):
        ran = cli(cloud, *line.split())
        assert (ran.status, ran.err) == (0, f"roost: {warning}\n")
    assert cli(cloud, *"explain --flavor nfv -f json".split()).json["ignored"] == [warning]
    assert caplog.text.count("an unknown extra spec in the scope hw is ignored") == 1

    ran = cli(cloud, *"instance create w --vcpus 1 --property hw:cpu_polcy=dedicated".split())
    assert (ran.status, "did you mean hw:cpu_policy?" in ran.err) == (2, True)


def test_a_vm_cannot_be_left_with_no_cpus_or_no_memory(cloud, cli):
    cloud.build("v", {"VCPU": 2, "MEMORY_MB": 1024})
    cli(cloud, *"flavor create no-cpus --ram 1G".split())
    for line, cause in (
        ("resize v --vcpus 0", "with no CPUs"),
        ("resize v --property resources:VCPU=0", "with no CPUs"),
        ("resize v --flavor no-cpus", "with no CPUs"),
        ("resize v --ram 0", "with no memory"),
        ("create w --kind vm --vcpus 0 --ram 1G", "cannot have 0 VCPU"),
        ("create w --kind vm --vcpus 1 --ram 0", "cannot have 0 MEMORY_MB"),
    ):
        ran = cli(cloud, "instance", *line.split())
        assert (ran.status, cause in ran.err) == (2, True), line
    assert (cloud.instance("v").state, cloud.instance("w")) == ("active", None)


def test_secure_boot_is_not_dropped_for_a_slip_of_the_pen(cloud, cli):
    for command in ("instance", "flavor"):
        for spec, cause in (
            ("os:secure_bot=required", "did you mean os:secure_boot?"),
            ("os_secure_boot=required", "did you mean os:secure_boot?"),
            ("os:secure_boot=requird", "must be one of required"),
        ):
            ran = cli(cloud, command, "create", "v", "--vcpus", 1, "--property", spec)
            assert (ran.status, cause in ran.err) == (2, True), (command, spec)
    ran = cli(cloud, *"instance create v --vcpus 1 --property os:secure_boot=required --wait".split())
    assert (ran.status, "lacks the trait COMPUTE_SECURITY_UEFI_SECURE_BOOT" in ran.err) == (1, True)
