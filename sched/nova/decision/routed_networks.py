"""Asks Neutron which segments a request's networks have. It runs on the caller's thread, and never on the loop."""

import logging
import threading
import time
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from oslo_config import cfg

from roost.common.errors import InvalidInput, NotFound, RoostError, Unavailable
from roost.common.logs import Outage
from roost.common.wire import Value
from roost.sched.nova.objects import NetworkRequest, RequestSpec
from roost.sched.nova.services import OpenStackService

LOG = logging.getLogger(__name__)

T = TypeVar("T")

FRESH_S = 30.0
"""How long a network's subnets are used without asking again."""
PAUSE_S = 5.0
"""How long Neutron is left alone after a failure, so that its time-outs do not take every thread."""
MAX_NETWORKS = 20_000

_NOT_NETWORKS = ("", "none", "auto")


class _Subnet(Value, frozen=True):
    id: str
    segment_id: str | None = None


class _Subnets(Value, frozen=True):
    subnets: tuple[_Subnet, ...]


class _Address(Value, frozen=True):
    subnet_id: str


class _Port(Value, frozen=True):
    network_id: str
    fixed_ips: tuple[_Address, ...] = ()
    id: str = ""


class _Ports(Value, frozen=True):
    ports: tuple[_Port, ...]


class _PortAnswer(Value, frozen=True):
    port: _Port


class _Network(NamedTuple):
    segments: dict[str, str | None]
    """By subnet."""
    read_at: float


class RoutedNetworks:
    """Thread-safe. While Neutron is down, a network's last known subnets are used."""

    def __init__(self, nova: cfg.ConfigOpts, *, in_bulk: bool = False) -> None:
        """`in_bulk` is for one pass over all servers: the ports of a routed network are listed once."""
        self._ports: dict[str, dict[str, _Port]] | None = {} if in_bulk else None
        self._neutron = None
        if nova.scheduler.query_placement_for_routed_network_aggregates:
            self._neutron = OpenStackService(nova, "neutron", "network")
        self._networks: dict[str, _Network] = {}
        self._lock = threading.Lock()
        self._outage = Outage(LOG, "Neutron")
        self._paused_until = 0.0

    @property
    def enabled(self) -> bool:
        return self._neutron is not None

    def probe(self) -> None:
        """Call Neutron once, and raise the error that a request would get."""
        self._get("/v2.0/subnets?limit=1&fields=id", _Subnets)

    def segments_for(self, spec: RequestSpec) -> dict[str, frozenset[str]]:
        """For each of the request's ports and networks that is routed, the segments that would do."""
        if not self.enabled or spec.is_rebuild:
            return {}
        found = {each.port_id or each.network_id: self._segments(each) for each in spec.requested_networks.objects}
        return {key: segments for key, segments in found.items() if segments}

    def _segments(self, wanted: NetworkRequest) -> frozenset[str]:
        of_network = self._all_segments(wanted.network_id)
        if not wanted.port_id or (wanted.network_id and not of_network):
            return of_network
        port = self._port(wanted)
        if not port.fixed_ips:
            return self._all_segments(port.network_id)
        subnet = port.fixed_ips[0].subnet_id  # all the addresses of a port are on one segment
        return frozenset(filter(None, [self._subnets(port.network_id, subnet).get(subnet)]))

    def _port(self, wanted: NetworkRequest) -> _Port:
        if self._ports is not None and (network := wanted.network_id):
            if network not in self._ports:
                fields = "&fields=id&fields=network_id&fields=fixed_ips"
                listed = self._get(f"/v2.0/ports?network_id={quote(network, safe='')}{fields}", _Ports).ports
                self._ports[network] = {each.id: each for each in listed}
            if found := self._ports[network].get(wanted.port_id):  # Neutron may have cut the list short
                return found
        return self._get(f"/v2.0/ports/{quote(wanted.port_id, safe='')}", _PortAnswer).port

    def _all_segments(self, network: str) -> frozenset[str]:
        return frozenset(() if network in _NOT_NETWORKS else filter(None, self._subnets(network).values()))

    def _subnets(self, network: str, including: str = "") -> dict[str, str | None]:
        known = self._networks.get(network)
        if known and including and including not in known.segments:
            known = None
        if known and time.monotonic() - known.read_at < FRESH_S:
            return known.segments
        try:
            answer = self._get(
                f"/v2.0/subnets?network_id={quote(network, safe='')}&fields=id&fields=segment_id", _Subnets
            )
        except Unavailable:
            if known is None:
                raise
            return known.segments
        segments = {each.id: each.segment_id for each in answer.subnets}
        with self._lock:
            self._networks.pop(network, None)
            if segments:  # a network with no subnet is about to get one, which may be on a segment
                self._networks[network] = _Network(segments, time.monotonic())
            if len(self._networks) > MAX_NETWORKS:
                del self._networks[next(iter(self._networks))]
        return segments

    def _get(self, path: str, kind: type[T]) -> T:
        assert self._neutron
        if time.monotonic() < self._paused_until:
            raise Unavailable(self._outage.cause or "cannot read Neutron", service="Neutron")
        try:
            answer = self._neutron.get(path, kind)
        except NotFound as error:
            raise InvalidInput(error.message) from None
        except RoostError as error:
            self._paused_until = time.monotonic() + PAUSE_S
            self._outage.failed(error.message)
            raise Unavailable(error.message, service="Neutron") from None
        self._outage.ended()
        return answer
