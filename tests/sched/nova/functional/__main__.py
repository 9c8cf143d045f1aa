"""Runs the functional tests in Nova's wheel with Roost in place of nova-scheduler and Placement.

    python -m tests.sched.nova.functional [--stock] [--logs FOLDER] [NAME...]

It needs the openstack peer, which `make test-long` installs. It exits 0 if the tests that fail are exactly those in
known_failures.toml, of the ones that ran.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from tests.rig.needs import ROOT
from tests.sched.nova.functional.runner import Runner
from tests.sched.nova.functional.tally import Tally, known_failures

PEER = ROOT / ".peers/openstack/bin/python"
SETS = """
    libvirt.test_numa_servers libvirt.test_numa_live_migration libvirt.test_pci_sriov_servers
    libvirt.test_pci_in_placement libvirt.test_vgpu libvirt.test_reshape libvirt.test_vtpm test_server_group
    test_aggregates test_routed_networks test_servers_resource_request test_report_client regressions
""".split()


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.sched.nova.functional", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=SETS, metavar="NAME", help="a part of nova.tests.functional")
    parser.add_argument("--stock", action="store_true", help="the control: Nova's own scheduler, and Placement")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep each failure's output and Roost's log here")
    arguments = parser.parse_args()
    if not PEER.exists():
        parser.error("the openstack peer is not installed: run `make .peers/openstack/.ready`")
    tally = Tally(known_failures(stock=arguments.stock))
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as scratch:
        logs = arguments.logs or Path(scratch)
        logs.mkdir(parents=True, exist_ok=True)
        Runner(PEER, Path(scratch), logs, tally, stock=arguments.stock).run(arguments.names)
    print(*tally.summary(), f"{sum(os.times()[:4]):.0f} CPU seconds", sep="\n")
    return 1 if tally.surprises else 0


if __name__ == "__main__":
    sys.exit(main())
