"""A conductor keeps what a later release has stored in an instance."""

import json

import sqlalchemy as sa

from roost.common.context import Context
from roost.common.instances import Sizing
from roost.conductor.state.instance_rows import INSTANCES

FLEET = {"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 8}}]}


def stored(cloud):
    with cloud.database.reading() as db:
        return json.loads(db.execute(sa.select(INSTANCES.c.body)).scalar_one())


def test_unknown_fields_follow_their_own_part_through_operations(local_cloud, database_url):
    cloud = local_cloud(FLEET, database=database_url)
    first = cloud.build("web", {"VCPU": 1}).claim
    body = stored(cloud)
    body["later"] = {"big": 2**62, "text": "Zürich", "none": None}
    body["placing"]["later"] = 7
    body["home"]["decision"]["later"] = True
    cloud.database.write(lambda db: db.execute(INSTANCES.update().values(body=json.dumps(body))))

    cloud.conductor.resize_instance(Context(), "web", Sizing(resources={"VCPU": 2}))
    assert cloud.settled("web").state == "verify"
    now = stored(cloud)
    assert (now["later"], now["placing"]["later"], now["placing"]["resources"]) == (body["later"], 7, {"VCPU": 2})
    assert (now["move"]["former"]["claim"], now["move"]["former"]["decision"]["later"]) == (first, True)
    assert "later" not in now["home"]["decision"]

    now["placing"]["later"] = "of the larger shape"
    cloud.database.write(lambda db: db.execute(INSTANCES.update().values(body=json.dumps(now))))
    cloud.conductor.revert_move(Context(), "web")
    assert cloud.settled("web").claim == first
    now = stored(cloud)
    assert (now["later"], now["placing"], now["home"]) == (body["later"], body["placing"], body["home"])
    assert "move" not in now
