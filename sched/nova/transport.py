"""Nova's own RPC transport, on which its schedulers are called."""

from typing import Any

from oslo_config import cfg

from roost.common.errors import InvalidInput
from roost.common.messaging.transport import checked_transport, parse_url

TOPIC = "scheduler"


def rpc_transport(nova: cfg.ConfigOpts) -> Any:
    """It does not connect yet, and never writes a file. Afterwards `nova.control_exchange` names Nova's exchange."""
    try:
        parse_url(nova)
        nova.set_default("control_exchange", "nova")
        return checked_transport(nova)
    except InvalidInput as error:
        raise InvalidInput(f"in Nova's configuration, {error.message}") from None
