"""The podman driver on real containers."""

from contextlib import closing
from pathlib import Path

import pytest

from roost.agent.drivers.base import DriverError, Guest
from roost.common.claims import CellClaim, HardwareNote
from tests.agent.drivers import sites
from tests.agent.drivers.sites import AWKWARD, guest, make_claim

pytestmark = pytest.mark.servers


@pytest.fixture
def driver(podman, tmp_path, cpus):
    sets = {"compute": {"cpu_shared_set": cpus[0], "cpu_dedicated_set": cpus[1]}}
    with closing(sites.make_driver(tmp_path, sites.podman_settings(), sets)) as made:
        yield made


def limits_of(pid):
    """The CPU set, the quota in CPUs and the memory in MiB, from cgroup v1 or v2."""
    lines = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    groups = {name: Path(f"/sys/fs/cgroup/{names}{path}") for _, names, path in lines for name in names.split(",")}

    def read(name):
        return (groups.get(name.partition(".")[0], groups.get("")) / name).read_text().strip()

    if "memory" in groups:
        quota, period, memory = map(read, ("cpu.cfs_quota_us", "cpu.cfs_period_us", "memory.limit_in_bytes"))
    else:
        quota, period, memory = *read("cpu.max").split(), read("memory.max")
    return read("cpuset.cpus"), int(quota) / int(period), int(memory) / 2**20


@pytest.mark.parametrize("pinned", [False, True])
def test_a_container_has_its_claims_limits_and_no_privileges(driver, podman, cpus, pinned, monkeypatch):
    monkeypatch.setenv("ftp_proxy", "hunter2")
    cells = (CellClaim(0, 48, (0,), {0: cpus[1]}),) if pinned else ()
    claim = make_claim(driver, {"PCPU" if pinned else "VCPU": 1, "MEMORY_MB": 48}, cells=cells)
    driver.create(claim, guest("sleeper"))
    pid, privileged, environment = podman.run(
        "inspect", "--format={{.State.Pid}} {{.HostConfig.Privileged}} {{.Config.Env}}", f"roost-{claim.id}"
    ).split(" ", 2)

    assert limits_of(pid) == (str(cpus[1] if pinned else cpus[0]), 1, 48)
    assert privileged == "false"
    assert "NoNewPrivs:\t1" in Path(f"/proc/{pid}/status").read_text()
    assert "hunter2" not in environment


def test_a_container_floats_only_over_the_cpus_that_its_claim_notes(podman, tmp_path, cpus):
    sets = {"compute": {"cpu_shared_set": f"{cpus[0]},{cpus[1]}"}}
    with closing(sites.make_driver(tmp_path, sites.podman_settings(), sets)) as driver:
        claim = make_claim(driver, hardware=HardwareNote(shared_cpus=((cpus[1], cpus[1]),)))
        driver.create(claim, guest("sleeper"))
    assert limits_of(podman.run("inspect", "--format={{.State.Pid}}", f"roost-{claim.id}"))[0] == str(cpus[1])


def test_an_unfit_image_is_refused_and_leaves_nothing(driver, podman):
    refusals = {
        "": "needs an image",
        "absent:1.0": "'absent:1.0' is not in the node's store",
        "oci-archive:root.tar": "not in the node's store",
        f"tarball:{podman.archive}": "not the name of a container image",
        "../sleeper": "not the name of a container image",
        "--privileged": "not the name of a container image",
        AWKWARD: "not the name of a container image",
    }
    for image, message in refusals.items():
        with pytest.raises(DriverError, match=message):
            driver.create(make_claim(driver), guest(image))
    assert podman.run("ps", "--all", "--quiet") == ""


def test_a_container_that_dies_is_stopped_and_one_that_copies_its_label_is_not_roosts(driver, podman):
    driver.create(claim := make_claim(driver), guest("sleeper"))
    podman.run("kill", f"roost-{claim.id}")
    label = podman.run("inspect", '--format={{index .Config.Labels "roost.claim"}}', f"roost-{claim.id}")
    copy = podman.run("create", "--network=none", f"--label=roost.claim={label}", "sleeper")
    podman.run("wait", f"roost-{claim.id}")
    assert driver.guests() == [Guest(claim, False)]

    driver.destroy(claim)

    assert podman.run("ps", "--all", "--quiet", "--no-trunc") == copy


def test_an_outage_is_an_error_and_never_an_empty_list(driver, tmp_path, monkeypatch):
    claim = make_claim(driver)
    (tmp_path / "broken.conf").write_text("[")
    with monkeypatch.context() as broken:
        broken.setenv("CONTAINERS_CONF", str(tmp_path / "broken.conf"))
        for call in (driver.guests, lambda: driver.destroy(claim), lambda: driver.create(claim, guest("sleeper"))):
            with pytest.raises(DriverError, match=r"podman ps failed: .*broken\.conf"):
                call()
