"""PostgreSQL fails over to a replica that lags, under daemons that keep running."""

import contextlib

import pytest

from roost.common.db.engine import Database
from roost.common.errors import Unavailable
from roost.testing import wait_until
from tests.rig.database_clusters import Failover
from tests.rig.deployment import Deployment
from tests.system.machines import Machines
from tests.system.test_outages import health

pytestmark = [pytest.mark.long, pytest.mark.servers]

FLEET = {"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 16}}]}


@pytest.fixture
def pair():
    with Failover() as pair:
        yield pair


@pytest.fixture
def cloud(rabbitmq, pair, tmp_path):
    with Deployment(tmp_path, rabbitmq.new_url(), pair.url, {"DEFAULT": {"report_interval": 1}}) as cloud:
        yield cloud.start_all(FLEET, nodes=2)
        for daemon in cloud.daemons.values():
            assert daemon.process.poll() is None
            assert "Traceback" not in daemon.log
            assert "secret" not in daemon.log


def build(cloud, name, vcpus):
    [asked] = cloud.api.post("instances", body={"name": name, "resources": {"VCPU": vcpus}})
    [built] = cloud.api.await_instances([asked["id"]])
    assert built["state"] == "active"
    return built


def place(row):
    return row["state"], row["node"], row["claim"]


def used(cloud):
    return sum(node["used"].get("VCPU", 0) for node in cloud.api.get("nodes"))


def await_health(cloud, status):
    wait_until(lambda: all(health(url) == status for url in cloud.urls.values()))


@contextlib.contextmanager
def forgotten(pair, cloud):
    """What happens in the block never reaches the replica. After it, the daemons work on the promoted replica."""
    pair.lag()
    yield
    pair.lose_primary()

    def reads_from_the_standby():
        with contextlib.suppress(Unavailable):
            return cloud.api.get("nodes")

    def is_refused_by_the_standby():
        """The conductor may first meet a connection that led to the primary."""
        with pytest.raises(Unavailable) as refusal:
            build(cloud, "refused", 1)
        return "read-only" in refusal.value.message

    wait_until(reads_from_the_standby)
    wait_until(is_refused_by_the_standby)
    await_health(cloud, 503)
    pair.promote()
    await_health(cloud, 200)


def test_the_ledger_and_the_instances_catch_up_with_the_agents_and_builds_go_on(pair, cloud):
    kept = build(cloud, "kept", 1)
    with forgotten(pair, cloud):
        lost = build(cloud, "lost", 2)
        cloud.api.post("instances", "kept", "migrate", body={})
        [moved] = cloud.api.await_instances([kept["id"]])
        assert moved["node"] != kept["node"]
    wait_until(lambda: place(cloud.api.get("instances", "kept")) == place(moved))
    wait_until(lambda: used(cloud) == 1 + 2)
    build(cloud, "new", 4)
    assert used(cloud) == 1 + 2 + 4
    differences = cloud.api.get("audit")["differences"]
    assert [(each["kind"], each["claim"]) for each in differences] == [("claim-without-instance", lost["claim"])]

    cloud.api.post("adoptions", body={"claim": lost["claim"]})
    [followed, adopted] = cloud.api.await_instances([kept["id"], lost["id"]])
    assert (adopted["name"], adopted["resources"], place(adopted)) == ("lost", lost["resources"], place(lost))
    machines = Machines(cloud.folder)
    assert machines.problems(followed, kept["claim"]) == machines.problems(adopted, lost["claim"]) == []
    assert used(cloud) == 1 + 2 + 4
    assert cloud.api.get("audit")["differences"] == []


def test_connections_leave_a_standby_once_the_address_leads_to_the_primary(pair):
    def write(connection):
        connection.exec_driver_sql("CREATE TABLE written ()")

    pair.address.lead_to(pair.replica.port)
    with contextlib.closing(Database(pair.url)) as database:
        with database.reading(), database.reading():
            pair.address.lead_to(pair.primary.port)
        with pytest.raises(Unavailable, match="read-only"):
            database.write(write)
        database.write(write)


def test_a_url_with_several_hosts_finds_the_one_that_takes_writes(pair):
    with contextlib.closing(Database(pair.url_of_both)) as database:
        database.write(lambda db: db.exec_driver_sql("CREATE TABLE written AS SELECT 1 AS n"))
        pair.catch_up()
        pair.lose_primary()
        with pytest.raises(Unavailable):
            database.check()
        pair.promote()
        assert database.write(lambda db: db.exec_driver_sql("UPDATE written SET n = 2").rowcount) == 1
