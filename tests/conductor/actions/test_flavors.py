"""The scheduler's copy of the flavors mends itself."""

import urllib.request

from roost.cli.client.conductor import Api
from roost.common.context import Context
from roost.common.instances import Flavor
from roost.testing import wait_until


def copied(cloud):
    catalog = cloud.services["scheduler"].core.loop.read(Context(), lambda cache: cache.flavor_catalog)
    return [flavor.name for flavor in catalog.flavors]


def test_a_lost_cast_and_a_late_one_are_both_made_up_for(local_cloud):
    cloud = local_cloud(settings={"conductor": {"watch_interval": 0.05}})
    cloud.stop("scheduler")
    Api(cloud.url, cloud.token).post("flavors", body={"name": "large", "resources": {"VCPU": 8}})
    cloud.start_scheduler()
    assert wait_until(lambda: copied(cloud)) == ["large"]

    cloud.scheduler.update_flavors([Flavor("deleted", {"VCPU": 1})])
    assert wait_until(lambda: copied(cloud) == ["large"])


def test_a_flavor_carries_a_kind(local_cloud, cli, tmp_path):
    sizes = {"vm": 64, "container": 8}
    cloud = local_cloud({"nodes": [{"name": k, "resources": {"VCPU": n}, "kinds": [k]} for k, n in sizes.items()]})

    def roost(line):
        return cli(cloud, *line.split(), "-f", "json")

    assert roost("flavor create pod --vcpus 2 --kind container").json["kind"] == "container"
    assert cli(cloud, "flavor", "list").out.splitlines()[1].split()[:2] == ["pod", "container"]
    built = roost("instance create a --flavor pod --image nginx --wait").json
    assert (built["node"], built["kind"], built["flavor_overridden"]) == ("container", "container", False)
    assert roost("capacity --flavor pod").json["fits"] == 3
    with urllib.request.urlopen(f"{cloud.view_url}/metrics") as answer:
        assert 'roost_flavor_room{flavor="pod",zone=""} 3.0' in answer.read().decode()

    built = roost("instance create b --flavor pod --kind vm --wait").json
    assert (built["node"], built["flavor_overridden"]) == ("vm", True)
    (user_data := tmp_path / "setup").write_text("#cloud-config")
    for line, cause in (
        ("instance resize b --flavor pod --vcpus 4", "cannot change the kind from vm"),
        (f"instance create c --flavor pod --user-data {user_data}", "only VMs and bare metal take user data"),
    ):
        ran = roost(line)
        assert (ran.status, cause in ran.err) == (2, True)
