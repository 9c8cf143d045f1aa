"""A Neutron that has subnets and ports."""

import json
import threading
from urllib.parse import parse_qs, urlsplit

from tests.rig.ledger import new_id
from tests.rig.loopback import LoopbackServer, QuietHandler
from tests.sched.nova.control_plane import endpoint
from tests.sched.nova.mock_nova import STOCK


class _Handler(QuietHandler):
    def do_GET(self):
        neutron, url = self.server, urlsplit(self.path)
        neutron.asked.append(url.path)
        neutron.answering.wait()
        networks = parse_qs(url.query).get("network_id", [])
        if url.path == "/v2.0/ports":
            body = {
                "ports": [each["port"] for each in neutron.ports.values() if each["port"]["network_id"] in networks]
            }
        elif url.path == "/v2.0/subnets":
            body = {"subnets": [each for each in neutron.subnets if each["network_id"] in networks]}
        else:
            body = neutron.ports.get(url.path.removeprefix("/v2.0/ports/"))
        self.send_response(neutron.status or (200 if body else 404))
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


class MockNeutron(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.subnets, self.ports, self.asked, self.status, self.answering = [], {}, [], None, threading.Event()
        self.answering.set()
        routed = {"query_placement_for_routed_network_aggregates": True}
        self.settings = {"scheduler": routed, "neutron": endpoint(self.server_port)}

    def __exit__(self, *_):
        self.answering.set()
        super().__exit__()

    def add_subnet(self, network, nova=None, hosts=()):
        """With `hosts`, it is on a segment of its own, which is reported to Nova and Placement as Neutron does."""
        segment = None
        if hosts:
            segment = nova.add_provider(f"segment {new_id()}", {"IPV4_ADDRESS": STOCK["DISK_GB"]})
            body = {"aggregates": [nova.add_aggregate(segment, hosts)], "resource_provider_generation": 1}
            nova.view("PUT", f"/resource_providers/{segment}/aggregates", body)
        self.subnets.append({"id": new_id(), "network_id": network, "segment_id": segment})
        return self.subnets[-1]["id"]

    def add_port(self, network, *subnets):
        key, addresses = new_id(), [{"subnet_id": each} for each in subnets]
        self.ports[key] = {"port": {"id": key, "network_id": network, "fixed_ips": addresses}}
        return key
