"""Nova's own RPC transport, on which its schedulers are called."""

from typing import Any

import oslo_messaging
from oslo_config import cfg

from roost.common.errors import InvalidInput

TOPIC = "scheduler"


def rpc_transport(nova: cfg.ConfigOpts) -> Any:
    """It does not connect yet. Afterwards `nova.control_exchange` names Nova's exchange."""
    try:
        transport = oslo_messaging.get_rpc_transport(nova)
    except (oslo_messaging.MessagingException, ValueError):
        raise InvalidInput("Nova's [DEFAULT] transport_url is not valid") from None
    nova.set_default("control_exchange", "nova")
    return transport
