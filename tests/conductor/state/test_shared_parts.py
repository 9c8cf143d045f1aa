"""What a batch shares is stored once, and whatever reads instances is bounded in bytes."""

import json
import time
import tracemalloc
import urllib.request

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from roost.cli.client.conductor import Api
from roost.common.context import Context
from roost.common.errors import TooLarge
from roost.common.instances import Build, InstanceState, Placing, Sizing
from roost.common.orders import GuestSpec, Order, Verb
from roost.conductor.engine.order_messages import MAX_BYTES_PER_MESSAGE, messages_of
from roost.conductor.engine.shares import MAX_BYTES_IN_PROGRESS, InProgress
from roost.conductor.state.events import DETAILS, EVENTS
from roost.conductor.state.instance import Instance
from roost.conductor.state.instance_rows import INSTANCES, LEASE_S
from roost.conductor.state.shared_parts import PARTS
from roost.conductor.state.store import InstanceStore
from tests.rig.ledger import new_id

FLEET = {"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 64}}]}
HINTS = {"note": tuple(f"{n:04}" * 1024 for n in range(250))}
SPECS = {f"note:{n:0250}": "v" * 255 for n in range(256)}
MB = 2**20


def stored_bytes(database, *tables):
    with database.reading() as db:
        return sum(db.scalar(sa.select(sa.func.sum(sa.func.length(table.c.body)))) or 0 for table in tables)


def instances(count, batch=None, **placing):
    shared = Placing(**placing)
    state = InstanceState.SCHEDULING
    return [Instance(key := new_id(), key, "p", "u", "req", shared, state, batch=batch) for _ in range(count)]


def test_a_batch_s_large_fields_are_stored_and_read_once(database):
    store = InstanceStore(database, time.time)
    store.add(instances(1000, "b", hints=HINTS, extra_specs=SPECS))
    assert stored_bytes(database, INSTANCES, PARTS, EVENTS, DETAILS) < 3 * MB
    swept = store.due("p", 1, MB, LEASE_S)
    assert (len(swept), len({id(each.placing.hints) for each in swept}), swept[0].placing.hints) == (1000, 1, HINTS)
    assert [event.extra_specs for event in store.history.page(None, 0, 1000)] == [SPECS] * 1000


def test_a_part_goes_with_its_last_instance_and_details_with_their_last_event(database):
    store = InstanceStore(database, time.time, max_events=4)
    first, second = store.add(instances(2, extra_specs=SPECS))
    store.swap([(first, None)])
    assert store.get([second.id]) == [second]
    store.swap([(second, None)])
    assert stored_bytes(database, PARTS) == 0
    assert [event.extra_specs for event in store.history.page(None, 0, 10)] == [SPECS, SPECS, {}, {}]
    store.add(instances(4))
    assert stored_bytes(database, DETAILS) == 0


def test_a_long_reason_is_stored_once_for_a_batch(database):
    store, reason = InstanceStore(database, time.time), "no " * 30_000
    store.swap(
        [(old, replace(old, state=InstanceState.ERROR, reason=reason[:-1] + "!")) for old in store.add(instances(100))]
    )
    assert stored_bytes(database, INSTANCES, PARTS, EVENTS, DETAILS) < MB / 2
    assert {each.reason for each in store.filled(store.page("p", "", 100))} == {reason[:-1] + "!"}


def test_a_sweep_and_the_engine_s_memory_are_bounded_in_bytes(database):
    store, in_progress = InstanceStore(database, time.time), InProgress()
    for _ in range(5):
        store.add(instances(1, hints=HINTS))
    assert len(store.due("p", 1000, 3 * MB, LEASE_S)) == 3
    [one] = store.due("p", 1000, 1, LEASE_S)
    while any(in_progress.room("p")):
        in_progress.add(replace(one, id=new_id(), placing=Placing(hints=dict(HINTS))))
    assert len(in_progress) * MB == pytest.approx(MAX_BYTES_IN_PROGRESS / 2, rel=0.05)
    assert any(in_progress.room("another"))


def test_a_page_stays_whole_if_an_instance_goes_while_it_is_read(database):
    store = InstanceStore(database, time.time)
    [gone], [kept] = store.add(instances(1, hints=HINTS)), store.add(instances(1, hints=HINTS))
    page = store.page("p", "", 10)
    store.swap([(gone, None)])
    assert list(store.filled(page)) == [kept]
    assert [each.id for each in store.filled(page, keep_gone=True)] == [each.id for each in page]


def test_messages_to_an_agent_are_bounded_in_bytes():
    order = Order(Verb.BUILD, new_id(), new_id(), guest=GuestSpec("v", extra_specs=SPECS))
    messages = list(messages_of(None, [(each, order) for each in instances(250)]))
    assert [index for message in messages for index in message] == list(range(250))
    assert max(map(len, messages)) == MAX_BYTES_PER_MESSAGE // len(json.dumps(SPECS)) + 1


def test_an_instance_keeps_its_one_copy_of_the_hints_through_its_operations(local_cloud, database_url):
    cloud = local_cloud(FLEET, database=database_url)
    request = Build(name="v", count=3, resources={"VCPU": 1}, hints=HINTS, extra_specs=SPECS)
    built = [cloud.settled(each.id) for each in cloud.conductor.build_instances(Context(), request)]
    before = stored_bytes(cloud.database, PARTS)
    cloud.conductor.migrate_instance(Context(), "v-1")
    cloud.conductor.resize_instance(Context(), "v-2", Sizing(resources={"VCPU": 2}))
    assert (cloud.settled("v-1").failed, cloud.settled("v-2").state) == (False, "verify")
    assert MB < stored_bytes(cloud.database, PARTS) == before < 1.2 * MB
    assert [each.extra_specs for each in cloud.conductor.get_instances(Context())] == [SPECS] * 3
    for each in built:
        cloud.delete(each.id)
    assert stored_bytes(cloud.database, PARTS) == 0


@pytest.mark.long
def test_a_huge_page_is_complete_over_http_and_refused_over_rpc(local_cloud):
    cloud = local_cloud()
    request = Build(name="v", count=1000, resources={"VCPU": 1}, extra_specs=SPECS)
    with pytest.raises(TooLarge, match="fewer instances"):
        cloud.conductor.build_instances(Context(), request)
    assert cloud.conductor.get_instances(Context()) == []
    api = Api(cloud.url, cloud.token)
    ids = [
        row["id"]
        for row in api.post(
            "instances", body={"name": "v", "count": 1000, "resources": {"VCPU": 1}, "extra_specs": SPECS}
        )
    ]
    cloud.settled(ids[0])
    assert [row["extra_specs"] for row in api.get_all("instances")] == [SPECS] * 1000
    with pytest.raises(TooLarge, match="fewer instances"):
        cloud.conductor.get_instances(Context())
    for listing in ("instances", "events"):
        tracemalloc.start()
        try:
            with urllib.request.urlopen(
                urllib.request.Request(f"{cloud.url}/v1/{listing}", headers={"X-Auth-Token": cloud.token})
            ) as answer:
                size = sum(map(len, iter(lambda answer=answer: answer.read(MB), b"")))
            assert tracemalloc.get_traced_memory()[1] < size / 4 > 25 * MB
        finally:
            tracemalloc.stop()
