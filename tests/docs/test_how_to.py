"""The how-tos, followed on a cloud within this process.

Two need more: `test_upgrade.py` follows the upgrade, and `tests/sched/nova/test_real_cloud.py` the switch from Nova.
"""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from roost.common import wire
from roost.common.context import Context
from roost.testing import wait_until
from tests.agent.drivers import sites
from tests.agent.drivers.conftest import test_hypervisor  # noqa: F401
from tests.agent.drivers.test_libvirt_seed import contents
from tests.conductor.workflows.clouds import QUICK
from tests.docs import pages
from tests.docs.reader import Reader, roost_in_process
from tests.docs.shell import Shell
from tests.rig.needs import ROOT, need
from tests.system.machines import POOLS, Machines


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path / "machine")
    shell.env["HOME"] = str(shell.folder)
    return shell


def reader(name, shell, cloud, ours=None, **programs):
    shell.env |= cloud.env
    return Reader(name, shell, ours, roost=roost_in_process(shell), **programs)


def rack_node(name, **resources):
    return {"nodes": [{"name": name, "resources": {"VCPU": 8, **resources}, "aggregates": ["rack-1"]}]}


def test_a_first_vm_has_the_key_and_the_address_to_log_in_with(shell, local_cloud, test_hypervisor):  # noqa: F811
    """libvirt's test driver boots nothing, so in place of `ssh` this reads what cloud-init would."""
    state = shell.root / "var/lib/roost"
    settings = sites.merged(sites.libvirt_settings(state, "test:///default"), QUICK)
    (state / "images/tiny").rename(shell.folder / "debian-12-generic-amd64.qcow2")
    key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA mine"
    shell.write("home/.ssh/id_ed25519.pub", f"{key}\n")
    cloud = local_cloud(None, QUICK)
    cloud.start_agent(name="cn1", settings=settings)

    def ssh(target, command):
        [seed] = state.glob("instances/*/*/*.iso")
        meta_data, _ = contents(seed)
        assert (target, command, meta_data["public-keys"]) == (f"debian@{leased}", "hostname", [key])
        return 0, meta_data["local-hostname"]

    with reader("first-vm", shell, cloud, ssh=ssh) as page:
        page.through("instance create")
        domain = test_hypervisor.lookupByName(f"roost-{cloud.instance('web').claim}")
        [leased] = [each["addrs"][0]["addr"] for each in domain.interfaceAddresses(0).values()]
        page.ours = {"192.168.122.3": leased}
        wait_until(lambda: cloud.instance("web").addresses)
        page.through("instance delete")
    assert (cloud.used("cn1"), list(state.glob("instances/*/*/disk"))) == ({}, [])


def test_a_team_gets_its_quota_and_its_node(shell, local_cloud):
    cloud = local_cloud(ROOT / "etc/fleet.yaml")
    shell.write("/etc/roost/roost.conf", (cloud.folder / "conductor.conf").read_text())

    def systemctl(*words):
        assert words == ("reload", "roost-scheduler")
        cloud.reload("scheduler", page.settings("enabled_filters"))

    with reader("team", shell, cloud, systemctl=systemctl) as page:
        page.through("--preemptible")
        for scarce in ("--vcpus 65", "--resource PGPU=1", "--resource CUSTOM_BAREMETAL_LARGE=1"):
            assert "over quota" in page.attempt(f"roost instance create x --project other {scarce}")[1]
        page.ours = {"=TOKEN": f"={page.through('token create').strip()}"}
        page.through("explain", status=1)
        page.through("one-more", status=1)
    built = cloud.conductor.get_instances(Context())
    assert [(each.project, each.user) for each in built] == [("vision", "vision-ci")] * 2


@pytest.mark.long
def test_a_rack_is_patched_while_each_node_is_empty_and_a_stopped_roll_goes_on(shell, local_cloud):
    names, cloud = [f"cn-{n}" for n in range(1, 5)], local_cloud(None, QUICK)
    for name in names:
        cloud.start_agent(rack_node(name), name)
    for n in (1, 2):
        cloud.build(f"web-{n}", {"VCPU": 2}, force=[f"cn-{n}"])
    shell.stand_in("ssh", f'cd {shell.root}; [ "$2 $3" = "sudo patch-and-reboot" ] && [ ! -e "fail-$1" ] && touch "$1"')

    @contextlib.contextmanager
    def rebooting(*nodes):
        def reboot(name):
            wait_until((shell.root / name).exists)
            (shell.root / name).unlink()
            used = cloud.used(name)
            cloud.stop(name)
            cloud.start_agent(rack_node(name), name)
            return used

        with ThreadPoolExecutor(1) as thread:
            used = thread.map(reboot, nodes)
            yield
            assert list(used) == [{}] * len(nodes)
        assert list(shell.root.glob("cn-*")) == []

    with reader("patch-a-rack", shell, cloud) as page:
        with rebooting(*names):
            page.through("doctor")
        broken, roll = shell.write("fail-cn-3", ""), page.take("node roll")
        with rebooting("cn-1", "cn-2", "cn-4"):
            page.run(roll, status=1)
        broken.unlink()
        with rebooting("cn-3"):
            assert page.attempt(roll.command)[0] == 0
    assert [node.state for node in cloud.scheduler.get_nodes(Context())] == ["up"] * 4
    assert ([cloud.instance(f"web-{n}").state for n in (1, 2)], cloud.audit()) == (["active"] * 2, [])


def test_a_dead_hosts_instances_run_elsewhere_and_get_their_disks_back(shell, local_cloud):
    cloud = local_cloud(None, sites.merged(QUICK, {"DEFAULT": {"report_interval": 0.1}}))
    machines, shared = Machines(cloud.folder), {"simulated": {"pool_path": cloud.folder / POOLS}}
    pool = {"pools": [{"name": "ceph", "resources": {"DISK_GB": 1000}, "aggregates": ["rack-1"]}]}
    cloud.start_agent(rack_node("cn-1", DISK_GB=100), "cn-1", shared)
    first = {"cache": cloud.build("cache", {"VCPU": 2, "DISK_GB": 10}).claim}
    cloud.start_agent(rack_node("cn-2", DISK_GB=100) | pool, "cn-2", shared)
    first["db"] = cloud.build("db", {"VCPU": 2, "DISK_GB": 500}, force=["cn-1"]).claim

    def has_first_disk(name):
        return machines.disk(wire.plain(cloud.instance(name))) == first[name]

    with reader("dead-host", shell, cloud) as page:
        cloud.stop("cn-1")
        cloud.reload("scheduler", {"DEFAULT": {"service_down_time": 1}})
        wait_until(lambda: cloud.instance("db").node_state == "down")
        page.through("instance list")
        cloud.reload("scheduler")
        page.through("instance list")
        assert (has_first_disk("db"), has_first_disk("cache")) == (True, False)

        cloud.start_agent(rack_node("cn-1", DISK_GB=100), "cn-1", shared)
        wait_until(lambda: not cloud.used("cn-1"))
        page.ours = {"ENTRY": page.through("trash list").splitlines()[1].split()[0]}
        page.through("instance start")
        assert (has_first_disk("cache"), cloud.instance("cache").state, cloud.audit()) == (True, "active", [])

        cloud.stop("cn-1")
        assert [page.attempt(f"roost node {verb} cn-1")[0] for verb in ("fence", "evacuate")] == [0, 0]
        page.through("node remove")
    assert [node.name for node in cloud.scheduler.get_nodes(Context())] == ["cn-2"]


def give_clients(shell, url, request):
    """Points the database's programs at the test's database. Returns what stands for its name on the page."""
    url = sa.make_url(url)
    if url.drivername == "sqlite":
        need(shutil.which("sqlite3"), "sqlite3")
        return {"~/roost-state/roost.sqlite": "~/../../roost.sqlite"}
    if url.drivername == "postgresql":
        login = f"PGHOST={url.host} PGPORT={url.port} PGUSER={url.username}"
        shell.stand_in("sudo", f'shift 2; {login} PATH={request.getfixturevalue("postgresql").bin} exec "$@"')
        return {"--dbname=roost": f"--dbname={url.database}"}
    for name in ("mariadb", "mariadb-dump"):
        login = f"--no-defaults -h{url.host} -P{url.port} -u{url.username} -p{url.password}"
        shell.stand_in(name, f'exec {shutil.which(name)} {login} "$@"')
    return {" roost > ": f" {url.database} > ", " roost < ": f" {url.database} < "}


@pytest.mark.long
def test_after_a_restore_every_guest_has_its_instance(shell, local_cloud, database_url, request):
    fleet = {"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 8}}]}
    cloud = local_cloud(fleet, sites.merged(QUICK, {"DEFAULT": {"report_interval": 0.1}}), database=database_url)

    def systemctl(verb, *units):
        for name in (unit.removeprefix("roost-") for unit in units):
            cloud.stop(name) if verb == "stop" else getattr(cloud, f"{verb}_{name}")()

    with reader("restore", shell, cloud, give_clients(shell, database_url, request), systemctl=systemctl) as page:
        programs = {"postgresql": " pg_", "mysql": "mariadb", "sqlite": "sqlite3"}
        pairs = {kind: (page.take(word), page.take(word)) for kind, word in programs.items()}
        back_up, restore = pairs[sa.make_url(database_url).get_backend_name()]
        for name in ("moved", "old"):
            cloud.build(name, {"VCPU": 1}, force=["cn-1"])
        page.run(back_up)
        cloud.delete("old")
        new = cloud.build("new", {"VCPU": 2})
        assert page.attempt("roost instance migrate moved --node cn-2 --wait")[0] == 0

        page.through("systemctl stop")
        page.run(restore)
        page.through("systemctl start")
        shell.env |= cloud.env
        wait_until(lambda: (cloud.instance("moved").node, cloud.instance("old").state) == ("cn-2", "error"))
        assert new.claim in page.through("audit", status=1)
        page.ours = {"adopt CLAIM": f"adopt {new.claim}"}
        page.through("audit")
    found = {each.name: (each.state, each.node) for each in cloud.conductor.get_instances(Context())}
    assert found == {"moved": ("active", "cn-2"), "new": ("active", new.node)}


@pytest.mark.parametrize(
    ("shown", "printed", "is_shown"),
    [
        ("a  b\n...\nd ...", "a b\nc\nc\nd e\n", True),
        ("...\nb", "b", True),
        ("", "a warning", False),
        ("a", "a\nb", False),
        ("a ... c", "a\nb\nc", False),
        ("a.c", "abc", False),
    ],
)
def test_only_three_dots_stand_for_other_output(shown, printed, is_shown):
    assert pages.shows(shown, printed) == is_shown


def test_every_how_to_has_a_reader():
    tests = "".join(path.read_text() for path in (ROOT / "tests/docs").glob("*.py"))
    assert [path.name for path in ROOT.glob("docs/how-to/*") if f'("{path.stem}", ' not in tests] == []
