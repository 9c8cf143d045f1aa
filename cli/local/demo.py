"""`roost demo`: a cloud that lives for a few seconds, driven by the commands that a user would type."""

import contextlib
import io
import os
import shlex
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from roost.agent.service import AgentService
from roost.cli.client.conductor import Api
from roost.cli.local.cloud import LocalCloud, configure
from roost.cli.parsing.dispatch import run
from roost.cli.parsing.parser import Parser
from roost.common.errors import Unavailable

# `--zone` keeps a request off this machine, which may be larger than the sample's nodes.
_WORKLOAD = (
    "instance create web --kind vm --zone az1 --vcpus 4 --ram 8G --disk 40 --count 4 --group apart",
    "instance create router --kind vm --vcpus 4 --ram 8G --property hw:cpu_policy=dedicated",
    "instance create cache --kind container --vcpus 2 --ram 2G --count 3",
    "instance create train --kind vm --vcpus 8 --ram 32G --resource PGPU=1 --property trait:CUSTOM_A100=required",
    "instance create db --kind baremetal --resource CUSTOM_BAREMETAL_LARGE=1",
    "instance create here --vcpus 1 --ram 128 --force-node this-machine",
)
_TOO_BIG = "instance create huge --kind vm --zone az1 --vcpus 16 --ram 256.5G --wait"
_JOB = "instance create tune --kind vm --vcpus 4 --ram 16G --resource PGPU=1 --count 4 --job --queue"
_SMALL = "instance create app --kind vm --zone az1 --vcpus 2 --ram 4G --disk 20 --count 2 --wait"
_WHOLE_NODE = "--kind vm --zone az1 --vcpus 32 --ram 256G"


def run_demo(parser: Parser) -> int:
    with tempfile.TemporaryDirectory(prefix="roost-demo-") as folder:
        cloud = LocalCloud(configure(folder, _fleet()))
        here = configure(Path(folder, "this-machine"), None)
        here.set_override("host", "this-machine")
        machine = AgentService(here, cloud.bus)
        cloud.start()
        machine.start()
        try:
            if not machine.reported.wait(10):
                raise Unavailable("this machine's agent did not report")
            cloud.scheduler.core.loop.wait_for_reports()
            os.environ.update(ROOST_URL=cloud.conductor.http.url, ROOST_TOKEN=cloud.token)
            return _tour(parser)
        finally:
            machine.stop()
            cloud.stop()


def _fleet() -> str:
    return str(files("roost.etc") / "fleet.yaml")


def _tour(parser: Parser) -> int:
    print("Scheduler, conductor and agents are up, on a sample fleet and this machine. Guests are simulated.")
    print("\nA mixed workload: VMs that keep apart, pinned CPUs, containers, a GPU and bare metal.\n")
    statuses = [_show(parser, "group create apart --policy anti-affinity", quiet=True)]
    statuses += [_show(parser, f"{command} --wait", quiet=True) for command in _WORKLOAD]
    print("\nWhere it went:\n")
    statuses.append(_show(parser, "instance list"))
    print()
    statuses.append(_show(parser, "node list"))
    print("\nA refusal says how many nodes each rule left, and which came nearest:\n")
    refused = _show(parser, _TOO_BIG, quiet=True) == 1
    statuses += [*_wait_in_the_queue(parser), *_make_room(parser)]
    print("\nLedger, journals, guests and instances can be compared at any time:\n")
    statuses.append(_show(parser, "audit"))
    print(f"\nFor a cloud that stays:\n  {shlex.join([sys.argv[0], 'up', '--state-dir', 'DIR', '--fleet', _fleet()])}")
    return 0 if refused and not any(statuses) else 1


def _wait_in_the_queue(parser: Parser) -> list[int]:
    print("\nA job needs all four GPUs, and train has one. So the job waits, and starts when train has gone:\n")
    api, statuses = Api(), [_show(parser, _JOB, quiet=True)]
    job = [row["id"] for row in api.get_all("instances") if row["job"]]
    api.await_instances(job, lambda row: row["state"] != "scheduling")
    statuses += [_show(parser, "queue list"), _show(parser, "instance delete train --wait", quiet=True)]
    has_started = all(row["state"] == "active" for row in api.await_instances(job))
    return [*statuses, _show(parser, "instance list --node ml"), int(not has_started)]


def _make_room(parser: Parser) -> list[int]:
    print("\nTwo small VMs take the last empty large nodes. A plan makes room for a VM that needs a whole one:\n")
    statuses = [_show(parser, _SMALL, quiet=True), _show(parser, f"plan room {_WHOLE_NODE} --count 1")]
    statuses += [_show(parser, f"plan apply {plan['id'][:8]} --wait", quiet=True) for plan in Api().get("plans")]
    return [*statuses, _show(parser, f"instance create big {_WHOLE_NODE} --wait", quiet=True)]


def _show(parser: Parser, command: str, *, quiet: bool = False) -> int:
    print(f"$ roost {command}", flush=True)
    with (
        contextlib.redirect_stderr(sys.stdout),
        contextlib.redirect_stdout(io.StringIO() if quiet else sys.stdout),
    ):
        return run(parser, shlex.split(command))
