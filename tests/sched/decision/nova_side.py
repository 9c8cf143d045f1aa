"""Runs in the OpenStack peer's venv: cases on standard input, and Nova's own verdicts on standard output."""

import contextlib
import datetime
import json
import sys
from unittest import mock

from oslo_utils import netutils

# Nova guesses its address at import, with a socket to the outside.
netutils.get_my_ipv4, netutils.get_my_ipv6 = (lambda: "127.0.0.1"), (lambda: "::1")

import nova.conf  # noqa: E402
from nova import objects  # noqa: E402

objects.register_all()

from nova.scheduler import filters, host_manager, weights  # noqa: E402

CONF = nova.conf.CONF
FILTERS = {each.__name__: each for each in filters.all_filters()}
WEIGHERS = weights.all_weighers()


def host_state(host, aggregates):
    facts, stock, guests = host["capabilities"], host["inventories"], host["guests"]
    taken = {name: stock[name]["reserved"] + sum(guest["resources"][name] for guest in guests) for name in stock}
    state = host_manager.HostState(host["name"], host["name"], facts["cell_uuid"])
    state.total_usable_ram_mb = stock["MEMORY_MB"]["total"]
    state.free_ram_mb = stock["MEMORY_MB"]["total"] - taken["MEMORY_MB"]
    state.free_disk_mb = 1024 * (stock["DISK_GB"]["total"] - taken["DISK_GB"])
    state.vcpus_total, state.vcpus_used = stock["VCPU"]["total"], taken["VCPU"]
    state.cpu_allocation_ratio = stock["VCPU"]["allocation_ratio"]
    state.num_instances, state.num_io_ops = len(guests), sum(guest["building"] for guest in guests)
    state.failed_builds = host["metrics"].get("failed_builds", 0)
    state.metrics = [objects.MonitorMetric(name=k, value=v) for k, v in host["metrics"].items() if k[:4] == "cpu."]
    for name in ("host_ip", "hypervisor_type", "hypervisor_version"):
        setattr(state, name, facts[name])
    state.supported_instances = [offer.split(",") for offer in facts["supported_instances"]]
    state.cpu_info = json.dumps({"arch": facts["cpu_info:arch"], "features": facts["cpu_info:features"]})
    state.stats = {key: facts[key] for key in facts.keys() & {"boot_mode"}}
    state.aggregates = [objects.Aggregate(metadata=aggregates[name]["metadata"]) for name in host["aggregates"]]
    state.instances = {guest["instance"]: instance(guest) for guest in guests}
    seen = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=host["silent"])
    state.service = {"disabled": host["disabled"], "last_seen_up": seen, "host": host["name"], "binary": "nova-compute"}
    return state


def instance(guest):
    properties = {f"image_{key}": value for key, value in guest["image"].items()}
    return objects.Instance(uuid=guest["instance"], image_ref="", system_metadata=properties)


def request_spec(request, hosts):
    spec = objects.RequestSpec(
        instance_uuid=request["instances"][0],
        project_id=request["project"],
        flavor=objects.Flavor(name=request["flavor"], extra_specs=request["extra_specs"]),
        image=objects.ImageMeta.from_dict({"id": request["image"], "properties": request["image_properties"]}),
        scheduler_hints=request["hints"],
        instance_group=None,
    )
    if group := request["group"]:
        members = {g["instance"]: host["name"] for host in hosts for g in host["guests"] if g["group"] == group["id"]}
        spec.instance_group = objects.InstanceGroup(
            policy=group["policy"],
            policies=[group["policy"]],
            _rules={"max_server_per_host": group["max_server_per_host"]},
            members=list(members),
            hosts=list(members.values()),
        )
    for cell in request["hints"].get("source_cell", ()):
        spec.requested_destination = objects.Destination(
            cell=objects.CellMapping(uuid=cell), allow_cross_cell_move=True
        )
    return spec


def verdict(case):
    CONF.reset()
    CONF([], default_config_files=[], default_config_dirs=[])
    for section, options in case["settings"].items():
        for key, value in options.items():
            CONF.set_override(key, value, section)
    spec = request_spec(case["request"], case["hosts"])
    states = [host_state(host, case["aggregates"]) for host in case["hosts"] if host["name"] in case["with_room"]]
    passed, refusers = states, []
    for name in CONF.filter_scheduler.enabled_filters:
        left = list(FILTERS[name]().filter_all(passed, spec))
        refusers += [name] * (len(left) < len(passed))
        passed = left
    weighed = weights.HostWeightHandler().get_weighed_objects([each() for each in WEIGHERS], passed, spec)
    return {"weights": {each.obj.host: each.weight for each in weighed}, "refusers": refusers}


def catalog():
    sections = {"DEFAULT": [name for name in CONF if name not in CONF._groups]}
    sections |= {name: list(CONF[name]) for name in CONF._groups}
    defaults = {name: dict(CONF[name]) for name in ("filter_scheduler", "metrics", "scheduler")}
    weighers = [f"{each.__module__}.{each.__name__}" for each in WEIGHERS]
    return {"filters": list(FILTERS), "weighers": weighers, "sections": sections, "defaults": defaults}


if __name__ == "__main__":
    # The image weigher reads from a cell's database what these instances already carry.
    with (
        mock.patch.object(objects.CellMapping, "get_by_uuid"),
        mock.patch.object(objects.InstanceList, "fill_metadata"),
        mock.patch("nova.context.target_cell", lambda context, cell: contextlib.nullcontext(context)),
    ):
        json.dump({**catalog(), "verdicts": [verdict(case) for case in json.load(sys.stdin)]}, sys.stdout)
