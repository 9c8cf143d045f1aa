"""Changes in Nova's databases reach decisions."""

import json

from roost.testing import wait_until
from roost.testing.cloud import write_config
from tests.rig.ledger import new_id
from tests.sched.nova.mock_nova import ago, obj


def test_a_host_serves_from_the_moment_that_it_is_discovered(nova_with):
    nova = nova_with(hosts=())
    assert "no nova-compute has reported a host" in nova.refusal()
    nova.add_host("a", mapped=False)
    assert "mapped to no cell" in nova.refusal()
    nova.insert("api", "host_mappings", host="a")
    assert nova.offers() == ["a"]


def test_a_host_that_is_out_of_service_gets_nothing(nova_with, cli):
    nova = nova_with(refresh_interval=0.05)
    for change, state, reason in (
        ("disabled = 1, disabled_reason = 'bad\nfan'", "disabled", "disabled in Nova: bad fan"),
        ("forced_down = 1", "disabled", "forced down in Nova"),
        (f"last_seen_up = '{ago(700)}'", "down", "silent"),
        ("deleted = id", "disabled", "no nova-compute service"),
    ):
        nova.sql("cell1", f"UPDATE services SET {change} WHERE host = 'a'")
        wait_until(lambda: nova.offers() == ["b"])
        shown = cli(nova.cloud, "node", "show", "a.node", "-f", "json").json
        assert shown["state"] == state
        assert reason in shown["reason"]
        nova.sql("cell1", "UPDATE services SET disabled = 0, forced_down = 0, deleted = 0, last_seen_up = ?", ago())
        assert nova.offers(ignore_hosts=["b"]) == ["a"]
    nova.sql("cell1", "UPDATE compute_nodes SET deleted = id WHERE host = 'a'")
    wait_until(lambda: [node["name"] for node in cli(nova.cloud, "node", "list", "-f", "json").json] == ["b.node"])


def test_heartbeats_and_counters_are_not_written(nova):
    def position():
        with nova.cloud.database.reading() as connection:
            return connection.exec_driver_sql("SELECT * FROM ledger_head").all()

    before = position()
    nova.sql("cell1", "UPDATE services SET last_seen_up = ?", ago())
    nova.update_node("a", "stats", '{"num_instances": "3", "io_workload": "1", "failed_builds": "0"}')
    nova.announce()
    assert position() == before
    nova.update_node("a", "stats", '{"failed_builds": "1"}')
    nova.announce()
    assert position() != before
    assert nova.hosts_for(3) == ["b"] * 3


def test_aggregates_follow_nova_and_its_filters_follow_a_reload(nova):
    nova.add_aggregate("east", ["a"], availability_zone="east")
    [[chosen]] = nova.select(availability_zone="east")
    assert (chosen["service_host"], chosen["availability_zone"]) == ("a", "east")
    nova.add_aggregate("kept", ["b"], filter_tenant_id="another-project")
    nova.announce()
    assert nova.offers() == ["a", "b"]
    write_config(nova.conf, nova.sections | {"filter_scheduler": {"enabled_filters": "AggregateMultiTenancyIsolation"}})
    nova.cloud.reload("scheduler")
    assert nova.offers() == ["a"]
    message = nova.refusal(ignore_hosts=["a"])
    assert "tenant isolation 0" in message
    assert "another-project" not in message
    nova.sql("api", "DELETE FROM aggregate_hosts WHERE host = 'b'")
    nova.sql("api", "DELETE FROM aggregates WHERE name = 'east'")
    nova.announce()
    assert nova.offers() == ["a", "b"]
    assert "zone east 0" in nova.refusal(availability_zone="east")


def test_capabilities_come_from_the_node_and_an_unreadable_node_is_left_out(nova, caplog):
    nova.update_node("a", "cpu_info", json.dumps({"vendor": "Intel", "features": ["aes", "sse"], "note": "x" * 999}))
    assert nova.offers(specs={"capabilities:cpu_info:features": "<all-in> aes"}) == ["a"]
    nova.cloud.stop("scheduler")
    nova.update_node("b", "numa_topology", "{broken")
    nova.cloud.start_scheduler()
    assert nova.offers() == ["a"]
    assert "numa_topology is not valid JSON" in caplog.text


def test_cells(nova):
    nova.add_cell("cell2")
    for host in ("c", "d"):
        nova.add_host(host, "cell2")
    nova.announce()
    for answer in nova.select([new_id() for _ in range(4)]):
        assert sorted(selection["service_host"] for selection in answer) in (["a", "b"], ["c", "d"])
    own = {"cell": obj(uuid=nova.cells["cell2"])}
    assert nova.offers(destination=own | {"allow_cross_cell_move": True}) == ["c", "d"]
    assert nova.offers(destination=own | {"allow_cross_cell_move": True}, ignore_hosts=["c", "d"]) == ["a", "b"]

    nova.sql("api", "UPDATE cell_mappings SET disabled = 1 WHERE name = 'cell2'")
    nova.announce()
    assert "ignored hosts 2 > cell enabled 0" in nova.refusal(ignore_hosts=["a", "b"])
    assert nova.offers(destination=own) == ["c", "d"]

    nova.sql("cell2", "ALTER TABLE services RENAME TO away")
    nova.announce()
    assert "cell up 0" in nova.refusal(destination=own)
    assert nova.offers() == ["a", "b"]


def test_a_cell_that_comes_back_serves_again(nova_with):
    nova = nova_with(refresh_interval=0.05)
    nova.sql("cell1", "ALTER TABLE services RENAME TO away")
    wait_until(lambda: "cell up 0" in nova.refusal(flavor={"vcpus": 9}))
    nova.sql("cell1", "ALTER TABLE away RENAME TO services")
    wait_until(lambda: "cell up" not in nova.refusal(flavor={"vcpus": 9}))
    assert nova.offers() == ["a", "b"]


def test_builds_count_until_nova_has_finished_them(nova_with):
    nova = nova_with({"filter_scheduler": {"enabled_filters": "IoOpsFilter", "max_io_ops_per_host": 1}}, hosts="a")
    nova.select([instance := new_id()])
    nova.insert("cell1", "instances", uuid=instance, node="a.node", task_state="spawning")
    assert "max_io_ops_per_host 0" in nova.refusal()
    nova.sql("cell1", "UPDATE instances SET task_state = NULL")
    assert nova.offers() == ["a"]


def test_roost_and_nova_keep_to_their_own_nodes(nova, cli):
    create = ("instance", "create", "vm", "--vcpus", 1, "--ram", 1, "--wait", "-f", "json")
    assert cli(nova.cloud, *create).status == 1
    nova.cloud.start_agent({"nodes": [{"name": "own", "resources": {"VCPU": 64, "MEMORY_MB": 65536, "DISK_GB": 99}}]})
    assert "2 nodes > VCPU 0" in nova.refusal(flavor={"vcpus": 9})
    nova.select([booting := new_id()])
    nova.insert("api", "build_requests", instance_uuid=booting)
    assert cli(nova.cloud, "audit").status == 0
