"""Reads the arguments of a call to `select_destinations`."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace
from oslo_config import cfg

from roost.common.errors import InvalidInput
from roost.sched.nova import objects
from roost.sched.nova.decision.routed_networks import RoutedNetworks
from roost.sched.nova.decision.translation import NovaRequest, translate
from roost.sched.nova.decision.variants import load_nova_policy
from roost.sched.nova.objects import RequestSpec


class RequestReader:
    """Translates requests under one nova.conf. That may call Neutron, so it is never done on the loop."""

    def __init__(self, nova: cfg.ConfigOpts, *, in_bulk: bool = False) -> None:
        self.policy = load_nova_policy(nova)
        self.networks = RoutedNetworks(nova, in_bulk=in_bulk)

    def of_call(self, arguments: Mapping[str, Any], user: str) -> NovaRequest:
        if not arguments.get("return_objects"):
            raise InvalidInput("only version 4.5 of the scheduler's RPC API is served; see [upgrade_levels] scheduler")
        spec = objects.read(arguments.get("spec_obj"), RequestSpec, "the RequestSpec")
        return self.of_spec(replace(spec, user_id=spec.user_id or user), arguments.get("instance_uuids") or ())

    def of_spec(self, spec: RequestSpec, instances: Sequence[str] = ()) -> NovaRequest:
        call = translate(spec, instances or [spec.instance_uuid], self.policy)
        return call._replace(segments=self.networks.segments_for(spec))
