"""How an endpoint treats the messages that it gets."""

import pytest

from roost.common import bus
from roost.common.clients.base import Client, rpc_cast
from roost.common.context import Context, Role
from roost.common.errors import InvalidInput


def test_a_malformed_message_is_logged_since_a_cast_has_nobody_to_tell(caplog):
    class Methods(Client):
        @rpc_cast(Role.ADMIN)
        def count(self, context: Context, amount: int) -> None:
            raise AssertionError

    with pytest.raises(InvalidInput):
        bus.Endpoint(Methods.methods, Methods(None)).dispatch("count", {}, {"amount": "x"})
    assert "refused a message" in caplog.text
    assert "amount" in caplog.text
