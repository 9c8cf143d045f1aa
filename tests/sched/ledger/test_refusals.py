"""The table of refusals, which all schedulers share."""

import contextlib

import msgspec
import pytest

from roost.cli.client.conductor import Api
from roost.common.context import Context
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.requests import KEPT_REFUSALS, Explanation, Refusal, Step
from roost.sched.ledger.refusals import RefusalStore
from roost.testing import wait_until

NO_NODES = Explanation(0, (), (), never_fits=False)


def refusal(at, why=NO_NODES, **fields):
    return Refusal(at, "req-1", "p", 1, {"VCPU": 1}, "no", why, **fields)


@pytest.fixture
def database(database_url):
    with contextlib.closing(Database(database_url)) as opened:
        schema.sync(opened)
        yield opened


def test_one_scheduler_reads_what_another_writes_in_the_background_and_only_the_newest_stay(database):
    one, other = RefusalStore(database), RefusalStore(database)
    one.start()
    one.add(refusal(1.0, name="é'\"🙂"))
    assert wait_until(lambda: other.latest(5)) == [refusal(1.0, name="é'\"🙂")]
    for at in range(2, KEPT_REFUSALS + 2):
        one.add(refusal(float(at)))
    one.stop()
    assert [each.at for each in other.latest(2 * KEPT_REFUSALS)] == list(range(KEPT_REFUSALS + 1, 1, -1))


def test_a_large_refusal_is_cut_and_keeps_the_rules_that_lost_nodes(tmp_path):
    with contextlib.closing(Database(f"sqlite:///{tmp_path}/roost.sqlite")) as database:
        schema.sync(database)
        steps = (Step("zone", 5), *(Step(f"trait {n:0200}", 5) for n in range(200)), Step("VCPU", 0), Step("disk", 0))
        specs = {f"{n:0255}": "x" * 255 for n in range(256)}
        (store := RefusalStore(database)).add(refusal(1.0, Explanation(9, steps, (), False), extra_specs=specs))
        [kept] = store.latest(1)
    assert kept.explanation.funnel == "9 nodes > zone 5 > VCPU 0" and len(msgspec.json.encode(kept)) < 8192


def test_a_resize_that_succeeds_by_moving_is_no_refusal_and_one_that_fails_is_one(local_cloud, cli, caplog):
    nodes = [{"name": name, "resources": {"VCPU": cpus}} for name, cpus in (("small", 2), ("large", 8))]
    cloud = local_cloud({"nodes": nodes})
    caplog.set_level("INFO")

    def noted():
        """As listed, logged and counted."""
        listed = [(each["name"], each["operation"]) for each in Api(cloud.url, cloud.token).get("refusals")]
        metrics = cloud.services["scheduler"].core.loop.metrics.registry.collect()
        counted = sum(s.value for each in metrics for s in each.samples if s.name == "roost_refusals_total")
        return listed, sum(each.startswith("refused") for each in caplog.messages), counted

    cloud.build("filler", {"VCPU": 8})
    assert cloud.build("vm", {"VCPU": 2}).node == "small"
    cloud.delete("filler")
    assert cli(cloud, "instance", "resize", "vm", "--vcpus", "4", "--wait").status == 0
    assert (cloud.instance("vm").node, noted()) == ("large", ([], 0, 0))
    assert cli(cloud, "instance", "confirm", "vm", "--wait").status == 0
    assert cli(cloud, "instance", "resize", "vm", "--vcpus", "9", "--wait").status == 1
    assert noted() == ([("vm", "resize")], 1, 1)
    assert cli(cloud, "instance", "migrate", "vm", "--live", "--wait").status == 1
    assert [each.operation for each in cloud.scheduler.get_refusals(Context())] == ["live-migrate", "resize"]
    events = Api(cloud.url, cloud.token).get("instances", "vm", "events")
    assert [each["operation"] for each in events if each["explanation"]] == ["resize", "live-migrate"]


def test_refusals_wait_out_a_fault_of_the_table_that_is_no_outage(tmp_path, caplog):
    with contextlib.closing(Database(f"sqlite:///{tmp_path}/roost.sqlite")) as database:
        schema.sync(database)
        trigger = "CREATE TRIGGER fault BEFORE INSERT ON refusals BEGIN SELECT RAISE(ABORT, 'no'); END"
        database.write(lambda db: db.exec_driver_sql(trigger))
        (store := RefusalStore(database)).start()
        store.add(refusal(1.0))
        wait_until(lambda: "the table of refusals is unavailable" in caplog.text)
        database.write(lambda db: db.exec_driver_sql("DROP TRIGGER fault"))
        assert wait_until(lambda: RefusalStore(database).latest(5)) == [refusal(1.0)]
        store.stop()


def test_a_refused_batch_is_found_by_the_name_of_any_member(local_cloud, cli):
    cloud = local_cloud({"nodes": [{"name": "A", "resources": {"VCPU": 2}}]})
    assert cli(cloud, "instance", "create", "ann-many", "--vcpus", "1", "--count", "9", "--wait").status == 1
    found = {
        text: len(Api(cloud.url, cloud.token).get("refusals", search=text))
        for text in ("MANY", "many-9", "many-10", "few-2", "²")
    }
    assert found == {"MANY": 1, "many-9": 1, "many-10": 0, "few-2": 0, "²": 0}
