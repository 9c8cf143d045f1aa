import pytest

from tests.rig.servers import PostgreSQL, RabbitMQ
from tests.system.storm import Storm


@pytest.mark.long
@pytest.mark.timeout(600)
def test_every_promise_outlasts_each_kind_of_fault(tmp_path):
    with RabbitMQ() as broker, PostgreSQL() as database, Storm(tmp_path, broker, database) as storm:
        for fault in Storm.FAULTS:
            storm.strike(fault)
        assert storm.verdict() == []
        assert storm.load.deleted
