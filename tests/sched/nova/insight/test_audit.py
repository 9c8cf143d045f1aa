"""The audit of Nova's allocations."""

import pytest

from roost.conductor.actions import nova as questions
from tests.rig.ledger import new_id
from tests.sched.nova.mock_nova import STOCK

pytestmark = pytest.mark.long

SOME = {"VCPU": 1}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(questions, "SETTLE_S", (0,))


def migration(nova, server, status, kind="migration"):
    key = new_id()
    nova.insert(
        "cell1", "migrations", uuid=key, instance_uuid=server, status=status, migration_type=kind, source_node="a.node"
    )
    return key


def test_what_is_under_way_is_no_difference(nova, cli):
    nova.add_server("plain", "a", holds=SOME)
    resized = nova.add_server("resized", "b", "resized", holds=SOME)
    nova.allocate(migration(nova, resized, "finished"), "a", SOME)
    evacuated = nova.add_server("evacuated", "b", holds=SOME)
    nova.allocate(evacuated, "a", SOME)
    migration(nova, evacuated, "done", "evacuation")
    nova.allocate(booting := new_id(), "a", SOME)
    nova.insert("api", "build_requests", instance_uuid=booting)
    nova.allocate(nova.add_server("building", None, "building"), "a", SOME)
    nova.add_server("shelved", None, "shelved_offloaded")
    ran = cli(nova.cloud, "audit")
    assert (ran.status, ran.out) == (0, "2 nodes, 6 claims, 5 instances: all agree\n")


def test_leaked_and_missing_allocations_are_listed_with_what_to_do(nova, cli):
    nova.allocate(unknown := new_id(), "a", SOME)
    deleted = nova.add_server("deleted", "a", holds=SOME, row={"deleted": 1})
    moved = nova.add_server("moved", "b", holds=SOME)
    nova.allocate(failed := migration(nova, moved, "error"), "a", SOME)
    nova.allocate(shelved := nova.add_server("shelved", None, "shelved_offloaded"), "a", SOME)
    missing, elsewhere = (nova.add_server(name, "b", holds={}) for name in ("missing", "elsewhere"))
    nova.allocate(elsewhere, "a", SOME)
    ran = cli(nova.cloud, "audit", "--fix", "-f", "json")
    assert ran.status == 1
    assert {(each["kind"], each["claim"], each["node"]) for each in ran.json["differences"]} == {
        *(("leaked-allocation", key, "a.node") for key in (unknown, deleted, failed, shelved)),
        *(("missing-allocation", key, "b.node") for key in (missing, elsewhere)),
        ("stray-allocation", elsewhere, "a.node"),
    }
    assert "nova-manage placement heal_allocations" in cli(nova.cloud, "audit").out
    assert nova.held(unknown) == {"a": SOME}


def test_nothing_is_called_leaked_in_a_cell_that_cannot_be_read(nova, cli):
    nova.add_server("plain", "a")
    nova.sql("cell1", "DROP TABLE migrations")
    [difference] = cli(nova.cloud, "audit", "-f", "json").json["differences"]
    assert (difference["kind"], "cell1" in difference["detail"]) == ("cell-unreachable", True)


def test_the_provider_of_a_deleted_compute_is_audited_and_a_strangers_is_not(nova, cli):
    orphan, strangers = nova.add_provider("gone", STOCK, ["COMPUTE_NODE"]), nova.add_provider("zun", STOCK)
    nova.allocate(leaked := new_id(), orphan, SOME)
    nova.allocate(new_id(), strangers, SOME)
    nova.allocate(evacuated := nova.add_server("evacuated", "a"), orphan, SOME)
    partial = nova.add_server("partial", "a", holds={"DISK_GB": 10})
    found = {(each["kind"], each["claim"]) for each in cli(nova.cloud, "audit", "-f", "json").json["differences"]}
    assert found == {("leaked-allocation", leaked), ("stray-allocation", evacuated), ("missing-allocation", partial)}


def test_a_nova_that_cannot_be_read_is_a_difference(nova, cli):
    nova.sql("api", "DROP TABLE build_requests")
    assert [each["kind"] for each in cli(nova.cloud, "audit", "-f", "json").json["differences"]] == ["nova-unreachable"]
