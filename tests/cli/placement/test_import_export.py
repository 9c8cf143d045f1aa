import uuid
from functools import partial

import pytest

from roost.cli.placement.client import PlacementClient
from roost.common.errors import Unavailable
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


class Sides:
    """The two ends of one command."""

    def __init__(self, verb, cloud, other, copy):
        self.source, self.target = (other, View.of(cloud)) if verb == "import" else (View.of(cloud), other)
        self.copy = partial(copy, verb, cloud, other.url)
        self.copy_back = partial(copy, "export" if verb == "import" else "import", cloud, other.url)


@pytest.fixture(params=["import", "export"])
def sides(request, other, local_cloud, copy):
    return Sides(request.param, local_cloud(), other, copy)


def make_again(server, name):
    """Replaces a provider that has no children, and drops its consumers. Returns the new id."""
    old = server.id_of(name)
    for key in server.get(f"/resource_providers/{old}/allocations")["allocations"]:
        server.do("DELETE", f"/allocations/{key}")
    server.do("DELETE", f"/resource_providers/{old}")
    return server.provider(name, {"VCPU": 8})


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
    counts = {"providers": 4, "consumers": 4, "written": 4, "removed": 0, "deleted_providers": 0}
    assert (ran.status, ran.json) == (0, counts | {"problems": []})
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

    forced = copy("import", cloud, view.url, "--force")
    assert forced.status == 1 and "reported by an agent" in forced.err
    assert roost.get(f"/allocations/{own}")["allocations"]


def test_a_host_that_was_made_again_takes_the_place_of_the_old_tree(sides):
    source = sides.source
    old = source.provider("host", {"VCPU": 8})
    cell, card = source.provider("cell", parent=old), source.provider("card", {"VGPU": 2}, parent=old)
    below = source.provider("below", {"VGPU": 1}, parent=cell)
    port = source.provider("port", {"NET_BW_EGR_KILOBIT_PER_SEC": 10}, parent=cell)
    pool = source.provider("pool", {"DISK_GB": 10})
    moved = source.allocate({old: {"VCPU": 2}, port: {"NET_BW_EGR_KILOBIT_PER_SEC": 10}, pool: {"DISK_GB": 10}})
    gone = source.allocate({below: {"VGPU": 1}})
    assert sides.copy().status == 0
    own = sides.target.allocate({sides.target.provider("own", {"VCPU": 1}): {"VCPU": 1}})

    source.wipe()
    new = source.provider("host", {"VCPU": 4})
    source.provider("card", {"VGPU": 2}, parent=new)
    source.provider("port", {"NET_BW_EGR_KILOBIT_PER_SEC": 10}, parent=new, key=port)  # as Neutron's ids, from a name
    source.provider("pool", {"DISK_GB": 10}, key=pool)
    source.allocate({new: {"VCPU": 2}, port: {"NET_BW_EGR_KILOBIT_PER_SEC": 10}, pool: {"DISK_GB": 10}}, moved)
    before, plan = content(sides.target), sides.copy("--dry-run").json
    assert plan["providers_to_delete"] == {old: "host", cell: "cell", card: "card", below: "below"}
    assert (plan["to_change"], plan["to_remove"], content(sides.target)) == ([moved], [gone], before)

    ran = sides.copy()
    assert (ran.status, ran.json["deleted_providers"], ran.json["removed"]) == (0, 4, 1), ran.err
    sides.target.do("DELETE", f"/allocations/{own}")
    sides.target.do("DELETE", f"/resource_providers/{sides.target.id_of('own')}")
    assert content(sides.target) == content(source)


def test_a_host_that_was_made_again_after_the_cut_over_is_copied_only_back(sides):
    sides.source.provider("host", {"VCPU": 8})
    sides.source.allocate({sides.source.provider("other", {"VCPU": 8}): {"VCPU": 1}})
    assert sides.copy().status == 0
    new = make_again(sides.target, "host")
    live = content(sides.target)
    assert sides.copy("--dry-run").json["contested"] == {new: "host"}
    assert f"would delete provider {new} (host) only with --force" in sides.copy("--dry-run", "-f", "table").out
    for _ in range(2):
        ran = sides.copy()
        assert ran.status == 1 and "they may be newer: host. --force" in ran.err
    assert content(sides.target) == live
    back = sides.copy_back("-f", "table")
    assert back.status == 0 and "providers: 2 (1 outdated deleted)" in back.out
    assert content(sides.source) == live


def test_new_work_on_the_old_provider_stops_its_replacement(sides):
    old = sides.source.provider("host", {"VCPU": 8})
    assert sides.copy().status == 0
    make_again(sides.source, "host")
    sides.target.allocate({old: {"VCPU": 1}})
    live, ran = content(sides.target), sides.copy()
    assert ran.status == 1 and "seems to be in use" in ran.err
    assert content(sides.target) == live
    assert sides.copy("--force").status == 0
    assert content(sides.target) == content(sides.source)


def test_a_provider_that_no_copy_brought_is_replaced_only_by_force(sides):
    sides.target.allocate({sides.target.provider("host", {"VCPU": 8}): {"VCPU": 1}})
    own = content(sides.target)
    assert sides.copy().status == 0
    sides.source.provider("host", {"VCPU": 4})
    assert [sides.copy().status, sides.copy().status, content(sides.target)] == [1, 1, own]
    assert sides.copy("--force").status == 0
    assert content(sides.target) == content(sides.source)


def test_names_may_be_swapped_or_pass_to_another_provider(sides):
    source = sides.source
    a, b, c, d, e, lost = (source.provider(name, {"VCPU": 8}) for name in ("a", "b", "c", "d", "e", "lost"))
    for key in (a, b, c, d):
        source.allocate({key: {"VCPU": 1}})
    assert sides.copy().status == 0
    for key in (e, lost):
        source.do("DELETE", f"/resource_providers/{key}")
    for key, name in [(a, "spare"), (b, "a"), (a, "b"), (c, "c-old"), (d, "e")]:
        source.do("PUT", f"/resource_providers/{key}", {"name": name})
    source.provider("c", {"VCPU": 2})
    ran = sides.copy()
    assert (ran.status, ran.json["deleted_providers"], ran.json["written"]) == (0, 1, 0), ran.err
    sides.target.do("DELETE", f"/resource_providers/{lost}")
    assert content(sides.target) == content(source)


@pytest.mark.parametrize("cut", ["POST /resource_providers", "POST /allocations", "DELETE /resource_providers"])
def test_a_replacement_that_was_cut_short_is_finished_by_the_next_run(view, local_cloud, copy, monkeypatch, cut):
    monkeypatch.setenv("OS_TOKEN", view.token)
    sides, send = Sides("import", local_cloud(), view, copy), PlacementClient.send
    key = view.allocate({view.provider("host", {"VCPU": 8}): {"VCPU": 1}})
    assert sides.copy().status == 0
    view.allocate({make_again(view, "host"): {"VCPU": 1}}, key)

    def failing(client, verb, path, *rest):
        if f"{verb} {path}".startswith(cut):
            raise Unavailable("the line is cut")
        return send(client, verb, path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(PlacementClient, "send", failing)
        assert "the line is cut" in sides.copy().err
    assert sides.copy().status == 0
    assert content(sides.target) == content(view)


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
