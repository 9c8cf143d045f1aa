"""The scheduler's copy of the flavors mends itself."""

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
