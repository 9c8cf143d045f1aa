"""The trash, from the command line down to simulated disks."""

import shlex
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from roost.common import bus
from roost.common.clients import AgentClient
from roost.common.context import Context
from roost.common.errors import Conflict
from roost.common.orders import Order, Outcome, TrashLabel, Verb
from roost.testing.cloud import wait_until
from tests.conductor.workflows.clouds import SMALL, Gate, driver, failing, nodes, on_pool

NAME = "my 'db' $x"


@pytest.fixture
def start(local_cloud, tmp_path):
    """Agents poll so seldom that no test can pass by waiting for the next poll."""

    def start(fleet=None, **options):
        settings = {"conductor": {"watch_interval": 0.05}, "simulated": {"pool_path": tmp_path / "pools"}}
        return local_cloud(fleet, settings | {"agent": {"poll_interval": 600} | options})

    return start


def claim_of(cloud, name, agent="agent"):
    key = cloud.instance(name).claim
    return next(guest.claim for guest in driver(cloud, agent).guests() if guest.claim.id == key)


def disk_of(cloud, name, agent="agent"):
    """The id of the claim that it was made for."""
    return driver(cloud, agent).disks.path_of(claim_of(cloud, name, agent)).read_text()


def discard(cloud, claim, name="old", agent="agent"):
    order = Order(Verb.DROP, claim.id, claim.node, 1000, trash=TrashLabel(name, "it was evacuated"))
    client = AgentClient(cloud.bus, server=agent)
    wait_until(lambda: client.execute_orders(Context(), [order])[0].outcome is not Outcome.PENDING)


def trashed(cloud, resources=SMALL, agent="agent", **fields):
    """The entry of an instance that no longer exists."""
    built = cloud.build("old", resources, **fields)
    discard(cloud, claim_of(cloud, "old", agent), agent=agent)
    cloud.delete("old")
    return next(each for each in cloud.conductor.get_trash(Context()).entries if each.instance == built.id)


def stopped(cloud, name, resources=SMALL, **fields):
    cloud.build(name, resources, **fields)
    cloud.conductor.stop_instance(Context(), name)
    return cloud.settled(name)


def follow_advice(cloud, cli, ran):
    assert ran.status == 1
    for command in ran.err.partition("Run: ")[2].split(" && "):
        ran = cli(cloud, *shlex.split(command)[1:])
        assert ran.status == 0, (command, ran.err)
    return ran


def disk_capacity(cloud, node):
    return cloud.scheduler.get_node(Context(), node).capacity["DISK_GB"]


@pytest.mark.long
def test_the_disk_of_a_node_that_was_fenced_by_mistake_comes_back(start, cli):
    cloud = start(nodes(A=8))
    cloud.build(NAME, SMALL)
    first = claim_of(cloud, NAME)
    cloud.start_agent(nodes(B=8), "other")
    failing(cloud, "destroy")  # until the agent has this test's order, whatever the conductor's own asks for
    assert [cli(cloud, "node", verb, "A").status for verb in ("fence", "evacuate")] == [0, 0]
    wait_until(lambda: cloud.instance(NAME).reason)
    discard(cloud, first, NAME)
    failing(cloud, "nothing")
    wait_until(lambda: not cloud.instance(NAME).reason)
    assert "could not ask A: fenced" in cli(cloud, "trash", "list").err
    cli(cloud, "node", "enable", "A")
    wait_until(lambda: disk_capacity(cloud, "A") == 90)
    blank = disk_of(cloud, NAME, "other")

    [entry] = cli(cloud, "trash", "list", "-f", "json").json["entries"]
    shown = cli(cloud, "trash", "list", "--node", "A").out
    assert all(word in shown for word in (entry["id"], NAME, "default", "10.0G", "it was evacuated", entry["path"]))
    assert cli(cloud, "trash", "list", "--node", "B", "-f", "json").json == {"entries": [], "unasked": []}

    cli(cloud, "node", "disable", "A")
    refusal = cli(cloud, "trash", "restore", entry["id"])
    assert "is running, and is on B while the entry is on A" in refusal.err
    done = follow_advice(cloud, cli, refusal)

    assert cli(cloud, "instance", "start", NAME, "--wait").status == 0
    assert disk_of(cloud, NAME) == first.id != blank
    [replaced] = cloud.conductor.get_trash(Context()).entries
    assert (replaced.id in done.out, Path(replaced.path).read_text()) == (True, blank)
    assert cli(cloud, "trash", "empty", replaced.id, "-f", "json").json[0]["name"] == NAME
    wait_until(lambda: disk_capacity(cloud, "A") == 100)


@pytest.mark.long
def test_the_disk_of_a_deleted_instance_goes_to_another_once_that_is_large_enough(start, cli):
    cloud = start(nodes(A=8))
    entry = trashed(cloud)
    data = Path(entry.path).read_text()
    assert "no longer exists: create an instance" in cli(cloud, "trash", "restore", entry.id).err
    assert "there is no instance 'new'" in cli(cloud, "trash", "restore", entry.id, "--instance", "new").err
    stopped(cloud, "new", {"VCPU": 1, "DISK_GB": 5})

    follow_advice(cloud, cli, cli(cloud, "trash", "restore", entry.id, "--instance", "new"))

    assert (disk_of(cloud, "new"), cloud.instance("new").resources["DISK_GB"]) == (data, 10)


@pytest.mark.long
def test_the_room_of_an_entry_is_not_given_out(start):
    cloud = start(nodes(A=8))
    trashed(cloud, {"DISK_GB": 60})
    wait_until(lambda: disk_capacity(cloud, "A") == 40)
    cloud.stop("agent")
    cloud.start_agent(nodes(A=8))
    assert cloud.build("large", {"DISK_GB": 41}).state == "error"


@pytest.mark.long
def test_an_agent_empties_an_entry_whose_time_is_up(start, caplog):
    cloud = start(nodes(A=8), trash_days=0)
    cloud.build("old", SMALL)
    with caplog.at_level("INFO"):
        discard(cloud, claim_of(cloud, "old"))
        wait_until(lambda: "its time was up" in caplog.text)
    assert cloud.conductor.get_trash(Context()).entries == []
    wait_until(lambda: disk_capacity(cloud, "A") == 100)


@pytest.mark.long
def test_an_entry_on_a_pool_is_listed_once_and_restored_on_any_of_its_nodes(start, cli):
    cloud = start(on_pool("A"))
    entry = trashed(cloud)
    data = Path(entry.path).read_text()
    cloud.start_agent(on_pool("B"), "other")
    cloud.start_agent(nodes(C=8), "local")

    assert [cloud.conductor.get_trash(Context(), node).entries for node in (None, "B", "C")] == [[entry], [entry], []]
    assert "ceph, so its trash is not counted" in cli(cloud, "trash", "list").err
    stopped(cloud, "local", force=["C"])
    assert "has its disk on its node" in cli(cloud, "trash", "restore", entry.id, "--instance", "local").err
    stopped(cloud, "new", force=["B"])
    assert cli(cloud, "trash", "restore", entry.id, "--instance", "new", "-f", "json").json["name"] == "new"
    assert disk_of(cloud, "new", "other") == data


@pytest.mark.long
def test_agents_are_asked_side_by_side_and_those_that_cannot_answer_are_named(start):
    cloud = start(nodes(A=8))
    entry = trashed(cloud)
    for name in "BCDE":
        cloud.start_agent(nodes(**{name: 8}), name)
        cloud.stop(name)
    together = threading.Barrier(2, timeout=20)

    class Waiter:
        def get_trash(self, context, entries):
            together.wait()
            return []

    for name in "DE":
        cloud.bus.serve(bus.AGENT, name, bus.Endpoint({"get_trash": AgentClient.methods["get_trash"]}, Waiter()))
    cloud.bus.serve(bus.AGENT, "C", bus.Endpoint({}))  # as an agent of the first release

    listing = cloud.conductor.get_trash(Context())

    assert listing.entries == [entry]
    assert [(each.nodes, each.reason) for each in listing.unasked] == [
        (["B"], "roost-agent on B is not running"),
        (["C"], "there is no RPC method 'get_trash'"),
    ]


def test_nothing_is_emptied_unless_every_entry_is_known(start, cli):
    cloud = start(nodes(A=8))
    entry, unknown = trashed(cloud), uuid.uuid4()
    for verb in (["restore"], ["empty", entry.id]):
        ran = cli(cloud, "trash", *verb, unknown)
        assert (ran.status, ran.err) == (1, f"roost: the trash has no entry {unknown}\n")
        ran = cli(cloud, "trash", *verb, "../disks")
        assert (ran.status, "expected a UUID" in ran.err) == (2, True)
    assert cloud.conductor.get_trash(Context()).entries == [entry]


@pytest.mark.long
def test_an_order_waits_for_a_restore_that_is_under_way(start):
    cloud = start(nodes(A=8))
    entry, calls = trashed(cloud), []
    stopped(cloud, "new")
    gate = Gate(cloud, "restore")
    hold = driver(cloud).before
    driver(cloud).before = lambda name, claim: (hold(name, claim), calls.append(name))
    claim, agent = claim_of(cloud, "new"), AgentClient(cloud.bus)

    with ThreadPoolExecutor() as pool:
        restoring = pool.submit(cloud.conductor.restore_trash, Context(), entry.id, "new")
        assert gate.reached.wait(20)
        with pytest.raises(Conflict, match="another disk is being restored"):
            cloud.conductor.restore_trash(Context(), entry.id, "new")
        cloud.conductor.start_instance(Context(), "new")
        wait_until(
            lambda: agent.get_holdings(Context(), [claim.node], [claim.instance]).details[claim.id].outcome == "pending"
        )
        gate.open.set()
        assert restoring.result().replaced

    assert (cloud.settled("new").state, calls) == ("active", ["restore", "start"])


def test_an_agent_refuses_a_restore_that_an_order_has_overtaken(start):
    cloud = start(nodes(A=8))
    entry = trashed(cloud)
    stopped(cloud, "new")
    claim, agent = claim_of(cloud, "new"), AgentClient(cloud.bus)
    with pytest.raises(Conflict, match="another operation"):
        agent.restore_trash(Context(), entry.id, claim, 0, "new")

    gate = Gate(cloud, "start")
    cloud.conductor.start_instance(Context(), "new")
    assert gate.reached.wait(20)
    with pytest.raises(Conflict, match="another operation"):
        agent.restore_trash(Context(), entry.id, claim, 1000, "new")
    with pytest.raises(Conflict, match="in the state starting"):
        cloud.conductor.restore_trash(Context(), entry.id, "new")
    gate.open.set()
    cloud.settled("new")
    with pytest.raises(Conflict, match="is running, and must be stopped"):
        agent.restore_trash(Context(), entry.id, claim, 1000, "new")
    assert disk_of(cloud, "new") == claim.id
