"""An unmodified Nova is cut over to Roost, used, and taken back, by the commands of docs/how-to/switch-from-nova.md.

The steps share one cloud, and so are one test.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from roost.testing.cloud import write_config
from tests.docs import pages
from tests.docs.nova_switch import NovaSwitch
from tests.rig.ledger import new_id
from tests.rig.placement import View
from tests.sched.nova.cloud import ARM_IMAGE, FAR_HOST, HOST, HOSTS, LARGE, OTHER_IMAGE, SMALL, Cloud, running_cloud
from tests.sched.nova.control_plane import execute
from tests.sched.nova.keystone_cloud import CACHE_KEY, PASSWORD, KeystoneCloud
from tests.sched.nova.trial.running_shadow import RunningShadow

pytestmark = [pytest.mark.peers, pytest.mark.servers]


def one(cloud, **options):
    [(server, host)] = cloud.boot(**options).items()
    return server, host


def shadow_mode_finds_the_planted_difference_and_no_other(cloud):
    """The shadow's nova.conf has one filter more, which nothing sets off until the last boot."""
    filters = {"filter_scheduler": {"enabled_filters": "ImagePropertiesFilter,AggregateMultiTenancyIsolation"}}
    stricter = write_config(cloud.folder / "stricter.conf", filters)
    step = cloud.switch.take("nova shadow")
    _roost, _nova, _shadow, *words = cloud.switch.words(step.command)
    words.insert(1, stricter)
    with RunningShadow(cloud.folder, *words, "--all", "-f", "json") as shadow:
        assert pages.shows(f"...\n{step.shown}", shadow.err.read_text())
        placed = cloud.boot(count=2, group=cloud.group())
        server, [free] = next(iter(placed)), set(HOSTS) - set(placed.values())
        shadow.rows(1)  # a call is unseen if the next for the same server comes before its answer is found
        cloud.act(server, "os-migrateLive", {"host": None, "block_migration": "auto"})
        cloud.holds(cloud.migration(server, "completed"), {})
        cloud.settled(server, "ACTIVE")
        shadow.rows(2)
        cloud.act(server, "resize", {"flavorRef": "huge"})
        cloud.migration(server, "error")
        cloud.settled(server, "ACTIVE")
        shadow.rows(3)
        cloud.act(server, "rebuild", {"imageRef": OTHER_IMAGE})
        cloud.settled(server, "ACTIVE")
        _, pinned_on = one(cloud, flavor="pinned")
        cloud.refusal(flavor="huge")
        shadow.rows(6)
        path = (
            f"/os-aggregates/{cloud.nova('POST', '/os-aggregates', {'aggregate': {'name': 'kept'}})['aggregate']['id']}"
        )
        cloud.nova("POST", f"{path}/action", {"set_metadata": {"metadata": {"filter_tenant_id": "another"}}})
        cloud.nova("POST", f"{path}/action", {"add_host": {"host": HOSTS[0]}})
        planted, _ = one(cloud, host=HOSTS[0])
        *others, last = shadow.rows(7)
    chosen = [list(placed.values()), [free], [], [free], [pinned_on], []]
    assert [(row["verdict"], sorted(row["nova_hosts"])) for row in others] == [
        ("agree", sorted(each)) for each in chosen
    ]
    assert (last["verdict"], last["servers"]) == ("roost-refuses", [planted])
    assert f"Nova's choice, {HOSTS[0]}, is kept for other projects" in last["why"]
    cloud.nova("POST", f"{path}/action", {"remove_host": {"host": HOSTS[0]}})


def replay_lists_the_servers_that_could_not_move(cloud):
    together = cloud.boot(count=2, group=cloud.group("affinity"))
    printed = cloud.switch.run(cloud.switch.take("nova replay"), status=1)
    assert sorted(re.findall(r"(?m)^(\S+) .* now .*affinity 0", printed)) == sorted(together)
    cloud.delete_servers()


def cut_over_with_servers_running(cloud):
    group = cloud.group()
    before = cloud.boot(count=2, group=group)
    cloud.switch.cut_over()
    assert {server: cloud.held(server) for server in before} == {s: {host: SMALL} for s, host in before.items()}
    server, host = one(cloud, group=group)
    assert sorted([*before.values(), host]) == HOSTS
    assert cloud.held(server) == {host: SMALL}
    assert "anti-affinity 0" in cloud.refusal(group=group)


def refusals_explain_and_hold_nothing(cloud):
    message = cloud.refusal(flavor="huge")
    assert "no node can ever fit it" in message
    assert "VCPU" in message
    assert "compute" not in message
    assert "room for only 3" in cloud.refusal(count=4, group=cloud.group())


def affinity(cloud):
    assert len(set(cloud.boot(count=3, group=cloud.group("affinity")).values())) == 1


def a_disabled_host_gets_nothing_until_it_is_enabled(cloud):
    group = cloud.group()
    cloud.set_service(HOSTS[0], status="disabled")
    assert sorted(cloud.boot(count=2, group=group).values()) == HOSTS[1:]
    cloud.refusal(group=group)
    cloud.set_service(HOSTS[0], status="enabled")
    assert one(cloud, group=group)[1] == HOSTS[0]


def zones_and_a_resize_on_the_same_host(cloud):
    cloud.delete_servers()  # Nova does not change the zone of a host that has servers
    east = cloud.nova("POST", "/os-aggregates", {"aggregate": {"name": "east", "availability_zone": "east"}})
    cloud.nova("POST", f"/os-aggregates/{east['aggregate']['id']}/action", {"add_host": {"host": HOSTS[1]}})
    placed = cloud.boot(count=2, availability_zone="east")
    assert set(placed.values()) == {HOSTS[1]}
    server = next(iter(placed))
    cloud.act(server, "resize", {"flavorRef": "large"})
    migration = cloud.migration(server, "finished")
    assert (cloud.held(migration), cloud.held(server)) == ({HOSTS[1]: SMALL}, {HOSTS[1]: LARGE})
    cloud.settled(server, "VERIFY_RESIZE")
    cloud.act(server, "confirmResize")
    cloud.holds(migration, {})


def resize_to_another_host(cloud):
    server, source = one(cloud)
    cloud.set_service(source, status="disabled")
    cloud.act(server, "resize", {"flavorRef": "large"})
    migration = cloud.migration(server, "finished")
    cloud.set_service(source, status="enabled")
    target = cloud.settled(server, "VERIFY_RESIZE")[HOST]
    assert target != source
    assert (cloud.held(migration), cloud.held(server)) == ({source: SMALL}, {target: LARGE})
    cloud.act(server, "confirmResize")
    cloud.holds(migration, {})


def cold_migration_and_revert(cloud):
    server, _ = one(cloud, host=HOSTS[0])
    cloud.act(server, "migrate", {"host": HOSTS[2]})
    migration = cloud.migration(server, "finished")
    assert cloud.settled(server, "VERIFY_RESIZE")[HOST] == HOSTS[2]
    assert (cloud.held(migration), cloud.held(server)) == ({HOSTS[0]: SMALL}, {HOSTS[2]: SMALL})
    cloud.act(server, "revertResize")
    assert cloud.settled(server, "ACTIVE")[HOST] == HOSTS[0]
    cloud.holds(migration, {})
    cloud.holds(server, {HOSTS[0]: SMALL})


def live_migration_keeps_a_group_apart(cloud):
    placed = cloud.boot(count=2, group=cloud.group())
    server, [free] = next(iter(placed)), set(HOSTS) - set(placed.values())
    cloud.act(server, "os-migrateLive", {"host": None, "block_migration": "auto"})
    cloud.holds(cloud.migration(server, "completed"), {})
    assert cloud.settled(server, "ACTIVE")[HOST] == free
    assert cloud.held(server) == {free: SMALL}


def rebuild_is_judged_by_its_image(cloud):
    server, host = one(cloud, availability_zone=f"nova:{HOSTS[2]}")
    cloud.act(server, "rebuild", {"imageRef": OTHER_IMAGE})
    assert cloud.settled(server, "ACTIVE")["image"]["id"] == OTHER_IMAGE
    cloud.act(server, "rebuild", {"imageRef": ARM_IMAGE})
    assert "image aarch64 0" in cloud.settled(server, "ERROR")["fault"]["message"]
    assert cloud.held(server) == {HOSTS[2]: SMALL} == {host: SMALL}


def shelve_and_unshelve(cloud):
    server, _ = one(cloud, host=HOSTS[0])
    cloud.act(server, "shelve")
    cloud.until(lambda: cloud.settled(server)["status"], "SHELVED_OFFLOADED", 60)
    cloud.holds(server, {})
    cloud.act(server, "unshelve", {"host": HOSTS[2]})
    assert cloud.settled(server, "ACTIVE")[HOST] == HOSTS[2]
    assert cloud.held(server) == {HOSTS[2]: SMALL}


def a_failed_build_moves_to_an_alternate(cloud):
    group = cloud.group("soft-anti-affinity")
    cloud.boot(count=2, group=group, host=HOSTS[0], flavor="large")
    server, host = one(cloud, group=group, metadata={"only_on": HOSTS[0]})
    assert (host, cloud.held(server)) == (HOSTS[0], {HOSTS[0]: SMALL})
    assert cloud.builds(server) > 1


def pinned_guests_fill_every_cell(cloud):
    assert "NUMATopologyFilter 0" in cloud.refusal(flavor="pinned3")
    placed = cloud.boot(flavor="pinned", count=4) | cloud.boot(flavor="pinned", count=2)
    assert sorted(placed.values()) == sorted(HOSTS * 2)
    assert [cloud.builds(server) for server in placed] == [1] * 6
    assert all(cloud.held(server)[host]["PCPU"] == 2 for server, host in placed.items())


def volumes_and_ports_through_novas_client(cloud):
    port, needs = new_id(), {"resources": {"NET_BW_EGR_KILOBIT_PER_SEC": 600}, "required": ["CUSTOM_PHYSNET_0"]}
    answers = cloud.client("select", requests=[{"volume_backed": True}, {"ports": {port: needs}}])
    (on_volume, _), (with_port, claimed) = answers
    assert list(cloud.held(on_volume).values()) == [{"VCPU": 2, "MEMORY_MB": 4096}]
    [nic] = claimed["mappings"][port]
    assert claimed["allocations"][nic] == {"resources": needs["resources"]}
    host, nic_name = sorted(cloud.held(with_port))
    assert nic_name == f"{host}:nic"
    for instance, _ in answers:
        cloud.placement(f"/allocations/{instance}", "DELETE")


def a_second_cell_takes_servers_while_it_is_enabled(cloud):
    execute(cloud.api_db, "UPDATE cell_mappings SET disabled = 0")
    placed = cloud.boot(count=4, group=cloud.group())
    assert sorted(placed.values()) == [*HOSTS, FAR_HOST]
    [far] = [server for server, host in placed.items() if host == FAR_HOST]
    cloud.act(far, "os-migrateLive", {"host": None, "block_migration": "auto"})
    cloud.migration(far, "error")
    cloud.holds(far, {FAR_HOST: SMALL})
    cloud.set_service(FAR_HOST, status="disabled")


def evacuation(cloud):
    cloud.delete_servers()
    server, source = one(cloud, host=HOSTS[2])
    cloud.kill(source)
    cloud.set_service(source, forced_down=True)
    cloud.act(server, "evacuate", {})
    cloud.migration(server, "done")
    target = cloud.settled(server)[HOST]
    assert target in HOSTS[:2]
    assert cloud.held(server) == {source: SMALL, target: SMALL}


def the_commands_answer_for_novas_servers(cloud):
    def answer(*words):
        ran = cloud.command(*words, "-f", "json")
        assert ran.stdout, ran.stderr
        return json.loads(ran.stdout)

    [failed] = cloud.create(flavor="pinned3")
    cloud.settled(failed, "ERROR")
    ticket = answer("explain", "--server", failed)
    assert (ticket["server"]["question"], ticket["steps"][-1]) == ("boot", {"rule": "NUMATopologyFilter", "left": 0})
    assert ticket["server"]["fault"].startswith("No valid host was found. Roost:")
    pinned = [one(cloud, flavor="pinned", host=host)[0] for host in HOSTS[:2]]
    assert answer("capacity", "--flavor", "pinned")["fits"] == 2
    assert answer("audit")["differences"] == []
    for server in cloud.nova("GET", "/servers")["servers"]:
        if server["id"] not in pinned:
            cloud.nova("DELETE", f"/servers/{server['id']}")
    cloud.until(lambda: len(cloud.nova("GET", "/servers")["servers"]), 2, 90)
    [move] = answer("plan", "consolidate")["moves"]
    assert move["commands"] == [
        f"openstack server migrate --live-migration --host {move['to']} --wait {move['instance_id']}"
    ]
    cloud.placement(f"/allocations/{pinned[0]}", "DELETE")
    assert ("missing-allocation", pinned[0]) in [
        (each["kind"], each["claim"]) for each in answer("audit")["differences"]
    ]
    cloud.delete_servers()


def concurrent_boots_do_not_collide(cloud):
    group = cloud.group()
    with ThreadPoolExecutor(6) as pool:
        servers = [server for [server] in pool.map(lambda _: cloud.create(group=group), range(6))]
    active = [shown[HOST] for shown in map(cloud.settled, servers) if shown["status"] == "ACTIVE"]
    assert sorted(active) == HOSTS[:2]
    assert sum(map(cloud.builds, servers)) == 2


def keystone_says_who_may_use_the_conductor(cloud):
    def status(token, *arguments):
        return cloud.command(*arguments, env={"OS_TOKEN": token}).returncode

    nodes = cloud.command("node", "list", "-f", "json")
    assert sorted(node["name"] for node in json.loads(nodes.stdout)) == [*HOSTS, FAR_HOST], nodes.stderr
    watcher, tenant = cloud.sign_in("watcher"), cloud.sign_in("tenant")
    assert [status(token, "node", "list") for token in (watcher, cloud.deployment.token, tenant)] == [0, 0, 1]
    assert status(tenant, "instance", "list") == 0
    refused = cloud.command("group", "create", "g", "--policy", "affinity", env={"ROOST_TOKEN": tenant})
    assert "needs the member role" in refused.stderr
    assert "Keystone confirms" in cloud.command("node", "list", env={"ROOST_TOKEN": tenant[:-9]}).stderr


def both_schedulers_have_served_and_logged_no_secret(cloud):
    for name in cloud.scheduler_names:
        metrics = View(cloud.deployment.urls[name]).call("GET", "/metrics").text
        assert float(re.search(r"^roost_decision_seconds_count (.*)", metrics, re.MULTILINE)[1]) > 0
    assert cloud.memcached.hits() > 0
    for daemon in cloud.deployment.daemons.values():
        assert not [secret for secret in (cloud.token, PASSWORD, CACHE_KEY) if secret in daemon.log]


def the_way_back_with_servers_running(cloud):
    group = cloud.group()
    server, host = one(cloud, group=group)
    for scheduler in cloud.schedulers:
        assert "a-users-token" not in scheduler.log
        assert "Traceback" not in scheduler.log
    cloud.switch.go_back()
    assert cloud.held(server) == {host: SMALL}
    assert sorted([host, one(cloud, group=group)[1]]) == HOSTS[:2]
    cloud.delete_servers()
    cloud.until(lambda: cloud.placement(f"/usages?project_id={'a' * 32}")["usages"], {}, 60)


STEPS = (
    shadow_mode_finds_the_planted_difference_and_no_other,
    replay_lists_the_servers_that_could_not_move,
    cut_over_with_servers_running,
    refusals_explain_and_hold_nothing,
    affinity,
    a_disabled_host_gets_nothing_until_it_is_enabled,
    zones_and_a_resize_on_the_same_host,
    resize_to_another_host,
    cold_migration_and_revert,
    live_migration_keeps_a_group_apart,
    rebuild_is_judged_by_its_image,
    shelve_and_unshelve,
    a_failed_build_moves_to_an_alternate,
    pinned_guests_fill_every_cell,
    volumes_and_ports_through_novas_client,
    a_second_cell_takes_servers_while_it_is_enabled,
    evacuation,
    the_commands_answer_for_novas_servers,
    concurrent_boots_do_not_collide,
)
KEYSTONE_STEPS = (keystone_says_who_may_use_the_conductor, both_schedulers_have_served_and_logged_no_secret)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("kind", "own_steps"), [(Cloud, ()), (KeystoneCloud, KEYSTONE_STEPS)], ids=["nova34", "nova31-keystone"]
)
def test_a_real_cloud(tmp_path, rabbitmq, mariadb, subtests, kind, own_steps):
    with running_cloud(tmp_path, rabbitmq, mariadb, kind) as cloud, NovaSwitch(cloud) as cloud.switch:
        for step in (*STEPS, *own_steps, the_way_back_with_servers_running):
            with subtests.test(step.__name__):
                step(cloud)
