"""One bad record, message or memo must not outlast its cause."""

import pytest

from roost.common import bus
from roost.common.clients.base import Client, rpc_cast
from roost.common.context import Context, Role
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.errors import InvalidInput, NoValidHost, RoostError
from roost.common.files.yaml import read_yaml
from roost.common.resources import Inventory
from roost.sched.ledger.records import Aggregate, Provider
from roost.sched.ledger.store import LedgerStore
from roost.sched.loop.loop import Loop
from tests.rig.ledger import Ledger


def test_an_aggregate_with_no_members_counts_for_just_as_long_as_it_exists():
    fleet = {"nodes": [{"name": "A", "resources": {"VCPU": 8}}]}
    ledger = Ledger(fleet, {"scheduler": {"limit_tenants_to_placement_aggregate": True}})
    empty = Aggregate("a", "a", metadata={"filter_tenant_id": "p"})
    ledger.place({"VCPU": 1}, project="p")
    ledger.cache.put(empty)
    with pytest.raises(NoValidHost, match="no aggregate that names the project"):
        ledger.place({"VCPU": 1}, project="p")
    ledger.cache.remove(empty)
    assert ledger.place({"VCPU": 1}, project="p").node_name == "A"


def test_a_record_that_could_not_be_loaded_again_is_never_stored(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/roost.sqlite")
    schema.sync(database)
    loop, other = Loop(LedgerStore(database)), LedgerStore(database)
    loop.start()
    try:
        with pytest.raises(RoostError, match="failed unexpectedly"):
            loop.write(Context(), lambda cache: cache.put(Provider("p", "p", "p", inventories={"VCPU": Inventory(-1)})))
        loop.write(Context(), lambda cache: cache.put(Provider("q", "q", "q")))
    finally:
        loop.stop()
    other.refresh()
    assert list(other.cache.providers) == ["q"]
    database.close()


def test_a_malformed_message_is_logged_since_a_cast_has_nobody_to_tell(caplog):
    class Methods(Client):
        @rpc_cast(Role.ADMIN)
        def count(self, context: Context, amount: int) -> None:
            raise AssertionError

    with pytest.raises(InvalidInput):
        bus.Endpoint(Methods.methods, Methods(None)).dispatch("count", {}, {"amount": "x"})
    assert "refused a message" in caplog.text
    assert "amount" in caplog.text


@pytest.mark.parametrize("text", ["a: !!bool tru", "a: !!float ''", "a: !!int ''", "a: !!timestamp x"])
def test_yaml_with_a_tag_that_does_not_suit_its_value_is_refused(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InvalidInput, match="line 1: not valid YAML: the value does not suit its tag"):
        read_yaml(tmp_path / "a.yaml")
