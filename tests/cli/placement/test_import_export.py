import uuid

import pytest

from tests.rig.placement import View, written
from tests.rig.ports import free_port

RACK = str(uuid.UUID(int=1))
FLEET = {
    "nodes": [{"name": "cn", "resources": {"VCPU": 8, "MEMORY_MB": 4096}, "aggregates": ["rack"]}],
    "pools": [{"name": "ceph", "resources": {"DISK_GB": 100}, "aggregates": ["rack"]}],
}


@pytest.fixture(params=["view", pytest.param("placement", marks=pytest.mark.peers)])
def other(request, monkeypatch):
    """The real Placement, or a second Roost in its place."""
    server = request.getfixturevalue(request.param)
    monkeypatch.setenv("OS_TOKEN", server.token)
    return server


@pytest.fixture
def copy(cli):
    def run(verb, cloud, url, *flags):
        return cli(cloud, verb, "placement", url, "--view-url", View.of(cloud).url, "-f", "json", *flags)

    return run


def fill(server):
    """A tree, a pool, a provider past capacity, an amount that its units no longer allow, and an untyped consumer."""
    server.do("PUT", "/resource_classes/CUSTOM_FPGA")
    server.do("PUT", "/traits/CUSTOM_FAST")
    host = server.provider("host", {"VCPU": 16}, ["CUSTOM_FAST"], [RACK])
    card = server.provider("card", {"CUSTOM_FPGA": 2}, parent=server.provider("cell", parent=host))
    pool = server.provider("pool", {"DISK_GB": 100}, ["MISC_SHARES_VIA_AGGREGATE"], [RACK])
    consumers = [server.allocate({host: {"VCPU": 3}, pool: {"DISK_GB": 7}}, project=f"p{n}") for n in range(3)]
    untyped = written({card: {"CUSTOM_FPGA": 1}})
    del untyped["consumer_type"]
    server.do("PUT", f"/allocations/{uuid.uuid4()}", untyped, version=37)
    server.set(host, "inventories", {"VCPU": {"total": 5, "reserved": 1, "allocation_ratio": 1.5}})
    server.set(pool, "inventories", {"DISK_GB": {"total": 100, "step_size": 10}})
    return host, pool, consumers


def content(server):
    """Everything but generations."""
    found = {}
    for provider in server.get("/resource_providers")["resource_providers"]:
        path = f"/resource_providers/{provider['uuid']}"
        found[path] = [provider["name"], provider["parent_provider_uuid"]]
        found[path] += [server.get(f"{path}/{part}")[part] for part in ("inventories", "usages")]
        found[path] += [sorted(server.get(f"{path}/{part}")[part]) for part in ("traits", "aggregates")]
        for key, share in server.get(f"{path}/allocations")["allocations"].items():
            consumer = server.get(f"/allocations/{key}")
            found[path, key] = [share["resources"], *map(consumer.get, ("project_id", "user_id", "consumer_type"))]
    return found


def test_import_copies_everything_and_can_be_run_again(other, local_cloud, copy):
    cloud = local_cloud()
    host, pool, (gone, shrunk, _) = fill(other)
    ran = copy("import", cloud, other.url)
    assert (ran.status, ran.json) == (0, {"providers": 4, "consumers": 4, "written": 4, "removed": 0, "problems": []})
    assert "comparing usages: 4 of 4" in ran.err
    assert content(View.of(cloud)) == content(other)
    assert "writing" not in copy("import", cloud, other.url).err

    other.do("DELETE", f"/allocations/{gone}")
    other.allocate({host: {"VCPU": 1}}, shrunk, generation=1)
    other.do("PUT", f"/resource_providers/{pool}", {"name": "renamed"})
    other.set(host, "traits", [])
    ran = copy("import", cloud, other.url)
    assert (ran.status, ran.json["written"], ran.json["removed"]) == (0, 1, 1)
    assert content(View.of(cloud)) == content(other)


def test_export_carries_agents_nodes_and_claims_too(other, local_cloud, copy):
    cloud = local_cloud(FLEET)
    cloud.build("web", {"VCPU": 2, "MEMORY_MB": 512, "DISK_GB": 10})
    fill(View.of(cloud))
    assert copy("export", cloud, other.url).status == 0
    assert content(other) == content(View.of(cloud))
    assert other.used(other.id_of("ceph")) == {"DISK_GB": 10}
    back = copy("import", cloud, other.url)
    assert (back.status, back.json["written"], back.json["removed"]) == (0, 0, 0)


@pytest.mark.parametrize("verb", ["import", "export"])
@pytest.mark.parametrize("work", ["to_remove", "to_change", "to_add"])
def test_a_copy_stops_once_its_target_has_taken_over(view, local_cloud, copy, monkeypatch, verb, work):
    monkeypatch.setenv("OS_TOKEN", view.token)
    cloud = local_cloud()
    source, target = (view, View.of(cloud)) if verb == "import" else (View.of(cloud), view)
    host = source.provider("host", {"VCPU": 8})
    key = source.allocate({host: {"VCPU": 1}})
    assert copy(verb, cloud, view.url).status == 0
    if work == "to_remove":
        key = target.allocate({host: {"VCPU": 2}})
    else:
        target.allocate({host: {"VCPU": 2}} if work == "to_change" else {}, key, generation=1)
    live = content(target)

    ran, dry = copy(verb, cloud, view.url), copy(verb, cloud, view.url, "--dry-run")
    assert ran.status == 1 and "seems to be in use" in ran.err and "--force" in ran.err
    assert (dry.status, dry.json[work], dry.json["target_in_use"]) == (1, [key], True)
    assert copy(verb, cloud, view.url, "--dry-run", "--force").status == 0
    assert content(target) == live
    assert copy(verb, cloud, view.url, "--force").status == 0
    assert content(target) == content(source)


def test_the_way_back_and_a_source_that_loses_a_provider_need_no_flag(view, local_cloud, copy, monkeypatch):
    monkeypatch.setenv("OS_TOKEN", view.token)
    cloud = local_cloud()
    roost, (host, lost) = View.of(cloud), (view.provider(name, {"VCPU": 8}) for name in ("host", "lost"))
    early, late, on_lost = (view.allocate({key: {"VCPU": 1}}) for key in (host, host, lost))
    assert copy("import", cloud, view.url).status == 0
    for path in (f"/allocations/{early}", f"/allocations/{on_lost}", f"/resource_providers/{lost}"):
        view.do("DELETE", path)
    assert copy("import", cloud, view.url).json["removed"] == 1

    roost.do("DELETE", f"/allocations/{late}")
    assert copy("export", cloud, view.url).json["removed"] == 1
    marks = "/traits?name=startswith:CUSTOM_ROOST_COPIED_"
    assert len(roost.get(marks)["traits"]) == 1 and view.get(marks)["traits"] == []


def test_what_cannot_be_copied_is_named_and_the_rest_is_copied(view, local_cloud, copy, monkeypatch):
    monkeypatch.setenv("OS_TOKEN", view.token)
    cloud = local_cloud(FLEET)
    roost = View.of(cloud)
    own = roost.allocate({roost.id_of("cn"): {"VCPU": 1}})
    for name in ("cn", "fine"):
        view.allocate({view.provider(name, {"VCPU": 4}): {"VCPU": 2}})
    ran = copy("import", cloud, view.url)
    assert ran.status == 1 and "cn: usage differs: VCPU=2 at" in ran.err and "Conflicting resource provider" in ran.err
    assert roost.used(roost.id_of("fine")) == {"VCPU": 2}
    assert roost.get(f"/allocations/{own}")["allocations"]


def test_a_wrong_address_or_token_is_said_plainly(shared_cloud, view, copy, monkeypatch):
    monkeypatch.delenv("OS_TOKEN", raising=False)
    for url, status, cause in [
        ("placement", 2, "must be like http://HOST:PORT"),
        ("http://me:secret@127.0.0.1", 2, "cannot hold a user or a password"),
        (f"http://127.0.0.1:{free_port()}", 1, "cannot reach"),
        (f"{shared_cloud.url}/nothing", 1, "does not speak Placement's protocol"),
        (view.url, 1, "does not let OS_TOKEN"),
    ]:
        ran = copy("import", shared_cloud, url)
        assert (ran.status, cause in ran.err, "secret" in ran.err) == (status, True, False), ran.err
