"""The database is restored under running daemons, and nobody tells Roost."""

import io
import sys

import pytest

from roost.cli.main import main
from roost.common.context import Context
from roost.common.errors import Conflict
from roost.common.instances import Build, Sizing
from roost.testing import wait_until
from tests.conductor.workflows.clouds import SMALL, Gate, driver, nodes
from tests.rig.backups import Backup


@pytest.fixture
def cloud(start):
    return start(a=nodes(A=8), b=nodes(B=8))


@pytest.fixture
def backup(cloud):
    return Backup(cloud.conf.database.connection, cloud.folder / "backup")


def do(cloud, method, *arguments, **options):
    getattr(cloud.conductor, method)(Context(), "db", *arguments, **options)
    return cloud.settled("db")


def follows(cloud, claim, state="active"):
    """Wait until the instance is in that claim, and the audit agrees."""

    def there():
        found = cloud.instance("db")
        return found if (found.claim, found.state) == (claim, state) and not cloud.audit() else None

    return wait_until(there)


def back_up_at(cloud, backup, operation, begin):
    gate = Gate(cloud, operation, "a")
    begin()
    assert gate.reached.wait(60)
    backup.take()
    gate.open.set()
    return cloud.settled("db")


@pytest.mark.long
def test_a_backup_from_during_the_build(cloud, backup, disks):
    request = Build(name="db", resources=SMALL, force=("A",))
    built = back_up_at(cloud, backup, "create", lambda: cloud.conductor.build_instances(Context(), request))
    do(cloud, "stop_instance")
    do(cloud, "start_instance")
    backup.restore()
    assert not follows(cloud, built.claim).failed
    assert disks() == [built.claim]


@pytest.mark.long
def test_a_backup_from_during_a_migration(cloud, backup, disks):
    first = cloud.build("db", SMALL, force=["A"]).claim
    moved = back_up_at(cloud, backup, "stop", lambda: cloud.conductor.migrate_instance(Context(), "db"))
    backup.restore()
    assert (follows(cloud, moved.claim).node, disks()) == ("B", [first])


def test_a_migration_after_one_that_was_lost(start, disks):
    cloud = start(a=nodes(A=8), b=nodes(B=8), c=nodes(C=8))
    backup = Backup(cloud.conf.database.connection, cloud.folder / "backup")
    first = follows(cloud, cloud.build("db", SMALL, force=["A"]).claim).claim
    backup.take()
    lost = do(cloud, "migrate_instance", node="B")
    cloud.stop("conductor")
    backup.restore()
    cloud.start_conductor(settings={"conductor": {"watch_interval": 3600}})
    moved = do(cloud, "migrate_instance", node="C")
    assert (moved.node, moved.state, moved.failed, disks()) == ("C", "active", False, [first])
    assert moved.claim != lost.claim


def test_no_advice_destroys_a_guest_that_has_moved_and_no_drain_overlooks_it(cloud, backup, cli, disks):
    first = follows(cloud, cloud.build("db", SMALL, force=["A"]).claim).claim
    backup.take()
    moved = do(cloud, "migrate_instance")
    cloud.stop("conductor")
    backup.restore()
    cloud.start_conductor(settings={"conductor": {"watch_interval": 3600}})
    wait_until(lambda: cloud.used("B") and not cloud.used("A"))

    advice = cli(cloud, "audit").out
    assert "instance-behind" in advice and "delete" not in advice and "destroy" not in advice
    assert "follows its guest" in cli(cloud, "audit", "--destroy", moved.claim).err
    drained = cli(cloud, "node", "drain", "B")
    assert drained.status == 1 and moved.claim in drained.err

    cloud.stop("conductor")
    cloud.start_conductor()
    assert (follows(cloud, moved.claim).node, disks()) == ("B", [first])
    assert "it follows its guest, which is on B" in cli(cloud, "instance", "events", "db").out


def test_a_lost_resize_still_awaits_its_owner(cloud, backup):
    cloud.build("db", SMALL)
    follows(cloud, do(cloud, "migrate_instance").claim)
    backup.take()
    resized = do(cloud, "resize_instance", Sizing(resources={"VCPU": 6}, extra_specs={"note": "larger"}))
    backup.restore()
    assert follows(cloud, resized.claim, "verify").extra_specs == {"note": "larger"}
    confirmed = do(cloud, "confirm_move")
    assert (confirmed.state, confirmed.resources["VCPU"]) == ("active", 6)


def test_a_guest_that_the_database_never_knew_is_adopted(cloud, backup, cli):
    backup.take()
    request = Build(name="db", resources=SMALL, image="debian", extra_specs={"note": "mine"})
    cloud.conductor.build_instances(Context(project_id="blue"), request)
    built = cloud.settled("db")
    backup.restore()
    wait_until(lambda: cloud.used(built.node))
    assert "roost instance adopt" in cli(cloud, "audit").out
    assert cli(cloud, "instance", "adopt", built.claim).status == 0
    adopted = follows(cloud, built.claim)
    assert (adopted.id, adopted.project, adopted.image, adopted.extra_specs) == (
        built.id,
        "blue",
        "debian",
        {"note": "mine"},
    )
    assert "belongs to the instance" in cli(cloud, "instance", "adopt", built.claim).err
    assert do(cloud, "migrate_instance").node != built.node


def test_an_instance_whose_delete_was_lost_is_shown_without_a_guest(cloud, backup, cli):
    follows(cloud, cloud.build("db", SMALL).claim)
    backup.take()
    cloud.delete("db")
    backup.restore()
    wait_until(lambda: cloud.instance("db").state == "error")
    assert "no node has a guest of this instance" in cli(cloud, "audit").out


def test_a_confirm_keeps_the_former_guest_if_the_new_one_is_gone(start, disks):
    cloud = start(a=nodes(A=4), b=nodes(B=8))
    first = cloud.build("db", SMALL, force=["A"]).claim
    do(cloud, "resize_instance", Sizing(resources={"VCPU": 6}))
    [guest] = driver(cloud, "b").guests()
    driver(cloud, "b").destroy(guest.claim)
    do(cloud, "confirm_move")
    back = follows(cloud, first)
    assert (back.failed, back.resources["VCPU"], disks()) == (True, 4, [first])


def test_fencing_and_evacuating_say_what_they_cost(cloud, cli):
    cloud.build("db", SMALL, force=["A"])
    fenced = cli(cloud, "node", "fence", "A")
    assert fenced.status == 0 and "still answers" in fenced.err and "afresh from the image (db)" in fenced.err
    wait_until(lambda: cloud.instance("db").node_state == "fenced")
    assert "starts afresh" in cli(cloud, "node", "evacuate", "A", "--dry-run").out
    assert [row["fresh_disk"] for row in cli(cloud, "node", "evacuate", "A", "-f", "json").json] == [True]
    assert "starts afresh" in cli(cloud, "instance", "events", "db").out
    cli(cloud, "node", "enable", "A")
    wait_until(lambda: not cloud.used("A"))
    assert "the instance was evacuated" in cli(cloud, "trash", "list").out


@pytest.mark.parametrize(("answer", "state"), [("\n", "up"), ("", "up"), ("yes\n", "fenced")])
def test_a_person_is_asked_before_fencing_a_node_that_answers(cloud, monkeypatch, answer, state):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    for name, value in cloud.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "stdin", Terminal(answer))
    monkeypatch.setattr(sys, "stderr", shown := Terminal())
    assert main(["node", "fence", "A"]) == (state == "up")
    assert "Is A really off?" in shown.getvalue()
    assert cloud.scheduler.get_node(Context(), "A").state == state


@pytest.mark.parametrize(("first", "second"), [((2, 1), (3, 2)), ((1, 1), (1, 2)), ((1, 1), (2, 1)), ((2, 1), (1, 1))])
def test_a_request_id_serves_one_build_of_a_name(cloud, first, second):
    def ask(count, vcpus):
        request = Build(name="web", count=count, resources={"VCPU": vcpus})
        return [each.id for each in cloud.conductor.build_instances(Context("req-1"), request)]

    built = ask(*first)
    with pytest.raises(Conflict, match="req-1 was used for another build"):
        ask(*second)
    assert ask(*first) == built
    assert len(cloud.conductor.get_instances(Context())) == len(built)
