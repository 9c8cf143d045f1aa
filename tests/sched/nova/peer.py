"""Runs in the peer's venv, and starts everything of Nova's, Placement's and Keystone's.

peer.py run MODULE ARGUMENT...    a packaged command
peer.py serve MODULE PORT WORKERS THREADS    a packaged WSGI application
peer.py sync CONF                 the schemas of the API database and one cell's
peer.py keystone CONF PORT PASSWORD    a new Keystone, whose user `admin` has that password
peer.py client CONF JOB           Nova's own scheduler client; JOB and the answer are JSON
"""

import importlib.metadata
import json
import math
import multiprocessing
import os
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from oslo_utils import netutils

# Importing Nova's configuration otherwise connects a socket to an outside address, to guess my_ip.
netutils.get_my_ipv4 = lambda: "127.0.0.1"
netutils.get_my_ipv6 = lambda: "::1"

# oslo.messaging's queue manager reads /proc for the leader of the process group, which may have ended.
_TEST_PID = os.getppid()
os.getpgrp = lambda: _TEST_PID


def run(module, *arguments):
    sys.argv = [module, *arguments]
    command = importlib.import_module(module)
    if module == "nova.cmd.compute":
        add_driver()
    if importlib.metadata.version("oslo.messaging").startswith("16."):
        shorten_reply_polls()
    return command.main()


def shorten_reply_polls():
    """This release looks for the reply to a call every half second, so that each boot would take six."""
    from oslo_messaging._drivers import amqpdriver

    amqpdriver.time = SimpleNamespace(**vars(time) | {"sleep": lambda seconds: time.sleep(min(seconds, 0.01))})


def add_driver():
    """`fake.TestDriver` has two NUMA cells of two dedicated CPUs and a NIC, and fails where a server asks it to."""
    from nova import objects
    from nova.virt import fake

    def cell(number):
        shared, dedicated = {4 * number, 4 * number + 1}, {4 * number + 2, 4 * number + 3}
        pages = objects.NUMAPagesTopology(size_kb=4, total=8192 * 256, used=0, reserved=0)
        fields = {"cpu_usage": 0, "memory_usage": 0, "pinned_cpus": set(), "mempages": [pages], "socket": number}
        siblings = [{cpu} for cpu in shared | dedicated]
        return objects.NUMACell(id=number, cpuset=shared, pcpuset=dedicated, memory=8192, siblings=siblings, **fields)

    class TestDriver(fake.FakeDriverWithoutFakeNodes):
        def get_available_resource(self, nodename):
            topology = objects.NUMATopology(cells=[cell(0), cell(1)])
            return super().get_available_resource(nodename) | {"numa_topology": topology._to_json()}

        def update_provider_tree(self, tree, nodename, allocations=None):
            super().update_provider_tree(tree, nodename, allocations)
            tree.update_inventory(nodename, tree.data(nodename).inventory | {"PCPU": {"total": 4}})
            if not tree.exists(nic := f"{nodename}:nic"):
                tree.new_child(nic, nodename)
            tree.update_inventory(nic, {"NET_BW_EGR_KILOBIT_PER_SEC": {"total": 1000}})
            tree.add_traits(nic, "CUSTOM_PHYSNET_0")

        def spawn(self, context, instance, *arguments, **options):
            if instance.metadata.get("only_on", instance.host) != instance.host:
                raise RuntimeError("this host was told to fail")
            super().spawn(context, instance, *arguments, **options)

    fake.TestDriver = TestDriver


def serve(module, port, workers, threads):
    from gunicorn.app.base import BaseApplication

    class Server(BaseApplication):
        def load_config(self):
            settings = {"bind": f"127.0.0.1:{port}", "workers": workers, "threads": threads, "timeout": 600}
            # By default an idle connection is closed after 2 s. Nova does not repeat a request that it sent just then.
            for key, value in {**settings, "keepalive": 3600, "control_socket_disable": True}.items():
                self.cfg.set(key, value)

        def load(self):
            return importlib.import_module(module).application

    sys.argv = [module]
    Server().run()


def keystone(conf, port, password):
    """The commands run in copies of this process, since each would otherwise spend seconds on imports."""
    from keystone.cmd import cli

    url = f"http://127.0.0.1:{port}/v3"
    endpoints = [f"--bootstrap-{interface}-url={url}" for interface in ("public", "internal")]
    bootstrap = ["bootstrap", f"--bootstrap-password={password}", "--bootstrap-region-id=one", *endpoints]
    for command in (["db_sync"], bootstrap):
        process = multiprocessing.get_context("fork").Process(
            target=cli.main, args=[["keystone-manage", "--config-file", conf, *command]]
        )
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)
    os.execv(sys.executable, [sys.executable, "-P", __file__, "serve", "keystone.wsgi.api", port, "1", "4"])


def load_nova(conf):
    sys.argv = ["peer", "--config-file", conf]
    patching = importlib.import_module("nova.monkey_patch")
    if hasattr(patching, "patch"):  # Nova 31 has only eventlet, which the import sets up
        patching.patch(backend="threading")
    from nova import config, objects

    objects.register_all()
    config.parse_args(sys.argv)


def sync(conf):
    load_nova(conf)
    from nova.db import migration
    from nova.objects import service

    for database in ("api", "main"):
        migration.db_sync(database=database)
    print(json.dumps({"service_version": service.SERVICE_VERSION}))


class Client:
    def __init__(self):
        from nova import context, objects
        from nova.scheduler import rpcapi

        self.objects, self.api = objects, rpcapi.SchedulerAPI()
        self.context = lambda: context.RequestContext("b" * 32, "a" * 32, is_admin=False, auth_token="a-users-token")

    def spec(self, volume_backed=False, ports=()):
        objects, context = self.objects, self.context()
        size = {"vcpus": 2, "memory_mb": 4096, "root_gb": 20, "ephemeral_gb": 0, "swap": 0}
        flavor = objects.Flavor(id=1, flavorid="1", name="medium", extra_specs={}, **size)
        image = objects.ImageMeta.from_dict({"id": str(uuid.uuid4()), "disk_format": "qcow2", "properties": {}})
        groups = [objects.RequestGroup.from_port_request(context, *port) for port in dict(ports).items()]
        no_devices, instance = objects.InstancePCIRequests(requests=[]), str(uuid.uuid4())
        spec = objects.RequestSpec.from_components(
            context, instance, image, flavor, None, no_devices, {}, None, None, port_resource_requests=groups
        )
        spec.is_bfv = volume_backed
        return spec

    def call(self, spec):
        options = {"return_objects": True, "return_alternates": True}
        return self.api.select_destinations(self.context(), spec, [spec.instance_uuid], **options)[0]

    def select(self, requests):
        """For each request, its instance and the allocation request of the chosen host."""
        specs = [self.spec(**request) for request in requests]
        return [[spec.instance_uuid, json.loads(self.call(spec)[0].allocation_request)] for spec in specs]

    def announce(self, hosts):
        """As each nova-compute does. Until then, nova-scheduler makes one SQL query for each host of each request."""
        for host in hosts:
            instances = [self.objects.Instance(uuid=str(uuid.uuid4())) for _ in range(2)]
            self.api.update_instance_info(self.context(), host, self.objects.InstanceList(objects=instances))

    def measure(self, calls, seconds, callers):
        """One caller and then several, each for so many calls or seconds."""

        def spans(count, threads):
            def timed(spec):
                start = time.perf_counter()
                if start > end:
                    return None
                self.call(spec)
                return time.perf_counter() - start

            specs = [self.spec() for _ in range(count)]
            begun = time.perf_counter()
            end = begun + seconds
            with ThreadPoolExecutor(threads) as pool:
                return sorted(filter(None, pool.map(timed, specs))), time.perf_counter() - begun

        spans(4, 2)
        alone, _ = spans(calls, 1)
        together, wall_s = spans(calls, callers)
        quantiles = {f"p{q}_ms": 1000 * alone[math.ceil(q / 100 * len(alone)) - 1] for q in (50, 99)}
        return {**quantiles, "calls_per_s": len(together) / wall_s, "samples": len(alone)}


def client(conf, job_file):
    load_nova(conf)
    with open(job_file) as file:
        name, arguments = json.load(file)
    print(json.dumps(getattr(Client(), name)(**arguments)))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (run, serve, sync, keystone, client)}
    sys.exit(jobs[sys.argv[1]](*sys.argv[2:]))
