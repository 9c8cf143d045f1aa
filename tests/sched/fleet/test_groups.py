import pytest

from roost.common.context import Context, Role
from roost.common.errors import Conflict, Forbidden, NotFound
from roost.common.groups import GroupView

FLEET = {"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 8}}]}


def create(cloud, caller, name):
    return cloud.scheduler.call(caller, "create_group", GroupView, group={"name": name, "policy": "affinity"})


def test_a_group_is_created_joined_shown_and_deleted(local_cloud, cli):
    cloud = local_cloud(FLEET)
    made = cli(cloud, "group", "create", "web", "--policy", "anti-affinity", "--max-server-per-host", 2, "-f", "json")
    assert (made.json["policy"], made.json["max_server_per_host"]) == ("anti-affinity", 2)
    instance = cloud.build("v1", {"VCPU": 1}, group="web")

    assert cli(cloud, "group", "show", made.json["id"], "-f", "json").json["members"] == [
        {"instance": instance.id, "node": instance.node}
    ]
    assert cli(cloud, "group", "show", "web").out.splitlines()[-1].split() == ["v1", instance.id, instance.node]
    assert [(row["name"], row["instances"]) for row in cli(cloud, "group", "list", "-f", "json").json] == [("web", 1)]

    again = cli(cloud, "group", "create", "web", "--policy", "affinity")
    assert (again.status, again.err) == (1, "roost: a group named 'web' exists\n")
    assert "did you mean web?" in cli(cloud, "group", "show", "webb").err
    for bad in (["affinity", "--max-server-per-host", 2], ["anti-affinity", "--max-server-per-host", 0]):
        refused = cli(cloud, "group", "create", "db", "--policy", *bad)
        assert refused.status == 2
        assert "max_server_per_host" in refused.err

    assert cli(cloud, "group", "delete", "web").status == 0
    assert cli(cloud, "group", "list", "-f", "json").json == []
    assert cli(cloud, "instance", "create", "v2", "--vcpus", 1, "--group", "web").status == 2


def test_groups_belong_to_their_project(local_cloud):
    cloud = local_cloud()
    red, blue = (Context(project_id=name, role=Role.MEMBER) for name in ("red", "blue"))
    of_red, of_blue = create(cloud, red, "web"), create(cloud, blue, "web")

    assert cloud.scheduler.get_group(blue, "web").id == of_blue.id != of_red.id
    assert cloud.scheduler.call(red, "get_groups", list[GroupView]) == [of_red]
    assert cloud.scheduler.get_group(Context(), of_red.id).project == "red"
    for method in ("get_group", "describe_group", "delete_group"):
        with pytest.raises(NotFound):
            cloud.scheduler.call(blue, method, object, group=of_red.id)
    with pytest.raises(Forbidden):
        create(cloud, Context(role=Role.READER), "web")


def test_a_create_is_safe_to_send_again(local_cloud):
    cloud = local_cloud()
    assert create(cloud, Context("req-1"), "web") == create(cloud, Context("req-1"), "web")
    with pytest.raises(Conflict):
        create(cloud, Context("req-2"), "web")


def test_novas_hint_for_a_group_is_refused_and_not_ignored(local_cloud, cli):
    ran = cli(local_cloud({"nodes": []}), "instance", "create", "web", "--vcpus", 1, "--hint", "group=web")
    assert ran.status == 2 and "--group" in ran.err
