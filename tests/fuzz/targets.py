"""A fuzz target for each of Roost's own parsers. Any bytes must give a sound result or a `RoostError`."""

import contextlib
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from roost.agent import discovery
from roost.agent.discovery.kernel import parse_cpus
from roost.agent.drivers.simulated.driver import FACTS
from roost.agent.fleet_file import read_fleet
from roost.cli.replay.trace import read_trace
from roost.common import config, wire
from roost.common.errors import PluginFailed, RoostError
from roost.common.names import derive_id
from roost.common.requests import Request
from roost.common.resources import NodeSpec, Seeds
from roost.common.shape.values import guest_cpus
from roost.sched.api.query import Query
from roost.sched.decision import policy
from tests.rig.ledger import Ledger

NODE = {
    "name": "a",
    "resources": {"VCPU": 8, "PCPU": 8, "MEMORY_MB": 16384, "DISK_GB": 100},
    "numa": {"cells": 2, "threads": 2, "huge_pages": {"2MB": 2048}},
    "devices": [{"name": "gpu", "count": 2, "resources": {"VGPU": 4}}],
    "capabilities": {"size": 4, "arch": "x86_64"},
}
FEW_NODES = 20


class Target(NamedTuple):
    parse: Callable[[bytes], None]
    seeds: list[bytes]

    def __call__(self, data):
        try:
            self.parse(data)
        except PluginFailed:
            raise
        except RoostError as error:
            assert wire.plain(error.message), "an error must reach the caller, and say something"


def cpu_sets(data):
    text = data.decode(errors="replace")
    with contextlib.suppress(ValueError):
        if cpus := parse_cpus(text):
            assert parse_cpus(",".join(map(str, cpus))) == cpus
    assert guest_cpus("hw:numa_cpus.0", text, 64) <= set(range(64))


def extra_specs(data):
    """A line for each spec. The request is also decided, since filters read what the parser lets through."""
    pairs = dict(line.partition("=")[::2] for line in data.decode(errors="replace").split("\n"))
    image = {key: pairs.pop(key) for key in list(pairs) if key.startswith(("hw_", "img_"))}
    ledger = _ledger()
    with ledger.cache.trial():
        claim = ledger.place({"VCPU": 4, "MEMORY_MB": 2048}, extra_specs=pairs, image_properties=image).decision
        _survives_the_wire(claim, type(claim))


def queries(data):
    query = Query(data.decode("latin-1"), 39 - len(data) % 2 * 20)
    for key in query.values:
        for read in (query.amounts, query.traits, query.aggregates, query.uuid):
            with contextlib.suppress(RoostError):
                read(key)
    query.allow({"resources": 0, "required": 17, "member_of": 21})


def traces(data):
    for arrival in read_trace(_saved(data)):
        assert arrival.at >= 0 and (arrival.lifetime or 0) >= 0
        _survives_the_wire(Request((derive_id("instance"),), *arrival.demand), Request)


def fleets(data):
    fleet = read_fleet(_saved(data))
    _survives_the_wire(fleet.seeds, Seeds)
    if len(names := fleet.names) <= FEW_NODES:
        for spec in fleet.nodes({name: derive_id(name) for name in names}, FACTS, _ledger().conf):
            _survives_the_wire(spec, NodeSpec)


def configurations(data):
    conf = config.load(["--config-file", str(_saved(data))], discovery.OPTIONS)
    policy.load_policy(conf)
    discovery.check_options(conf)
    config.warnings(conf)


def _survives_the_wire(value, kind):
    """What a parser accepts must not be refused later, by a peer or by the ledger's next reload."""
    try:
        wire.parse(value, kind, "the result")
    except RoostError as error:
        raise AssertionError(error.message) from None


@cache
def _ledger():
    return Ledger({"nodes": [NODE]})


@cache
def _folder():
    return tempfile.TemporaryDirectory()


def _saved(data):
    path = Path(_folder().name, "input")
    path.write_bytes(data)
    return path


TARGETS = {
    "cpu-sets": Target(cpu_sets, [b"0-7,^2, 12", b"^0-1", b"4 - 6,\n"]),
    "extra-specs": Target(
        extra_specs,
        [
            b"hw:cpu_policy=dedicated\nhw:cpu_thread_policy=isolate\nhw:emulator_threads_policy=isolate",
            b"hw:numa_nodes=2\nhw:numa_cpus.0=0\nhw:numa_cpus.1=1-3\nhw:numa_mem.0=512\nhw:numa_mem.1=1536",
            b"hw:cpu_policy=mixed\nhw:cpu_dedicated_mask=^0\nhw:mem_page_size=large\nhw_mem_page_size=2MB",
            b"resources1:VGPU=1\nresources2:VGPU=2\ngroup_policy=isolate\ntrait1:CUSTOM_A,CUSTOM_B=forbidden",
            b"capabilities:size=<range-in> [ 1 8 )\ncapabilities:arch=<or> a <or> x86_64\nsize=>= 2",
            b"resources:PCPU=2\nresources:VCPU=0\npci_passthrough:alias=a:1\nhw:pmem=4GB\nhw:tpm_version=2.0",
            b"img_hv_requested_version=>=8.0, <10\nhw_maxphysaddr_bits=40\nhw:maxphysaddr_bits=40",
        ],
    ),
    "queries": Target(
        queries,
        [
            b"resources=VCPU:2,MEMORY_MB:512&required=in:A,B&required=C,!D",
            b"member_of=!in:6f1c1d0e-52b4-4b0e-9a47-0c1f6d7a3e55,6f1c1d0e52b44b0e9a470c1f6d7a3e55&a=%C3%A9",
        ],
    ),
    "traces": Target(
        traces,
        [
            b"at,lifetime,VCPU,MEMORY_MB,hw:numa_nodes,# note\n0,10,2,512,1.0,x\n1.5,,4,1024,,\n",
            b'\xef\xbb\xbfTitle\r\nAt;Lifetime;vcpu;trait:custom_a;property:a\r\n0,5;1 000;"2";required;b\r\n',
        ],
    ),
    "fleets": Target(
        fleets,
        [
            b"nodes:\n- name: n{n}\n  count: 2\n  resources: {VCPU: 8, PCPU: 8, MEMORY_MB: {total: 8192}}\n"
            b"  numa: {cells: 2, threads: 2, huge_pages: {2MB: 4}}\n  traits: CUSTOM_A\n  ratios: {VCPU: 2.0}\n",
            b"nodes: [{name: 1, resources: &r {VGPU: '1'}, devices: [{name: g, resources: *r}], kinds: [vm]}]\n"
            b"pools: [{name: p, resources: {<<: *r}, aggregates: [a]}]\n"
            b"aggregates: [{name: a, zone: z, metadata: {k: !!float 1, d: 2020-01-01, b: !!bool true}}]\n",
        ],
    ),
    "configurations": Target(
        configurations,
        [
            b"[DEFAULT]\nbox = a\nhost = $box # why\ncpu_allocation_ratio: 2\n[compute]\ncpu_shared_set=0-3\n",
            b"[filter_scheduler]\nenabled_filters = ComputeFilter,\n  JsonFilter\nram_weight_multiplier = ${a.b}\n",
            b'[pci]\nalias = {"name": "a", "vendor_id": "8086", "product_id": "1520"}\n'
            b'device_spec = {"address": "0000:0a:00.*"}\n[metrics]\nweight_setting = a=1\n',
        ],
    ),
}
