import pytest

from tests.rig.servers import MariaDB, PostgreSQL, RabbitMQ
from tests.system.storm import Storm

ON_BOTH = ("restart_database", *Storm.OPERATIONS)
ON_MARIADB = ("kill_conductor", "kill_agent", "freeze_scheduler", "freeze_with_the_head_row", "cut_connections")
ON_POSTGRESQL = tuple(fault for fault in Storm.FAULTS if fault not in (*ON_BOTH, *ON_MARIADB))


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("server", "faults"), [(PostgreSQL, ON_POSTGRESQL), (MariaDB, ON_MARIADB)], ids=["postgresql", "mariadb"]
)
def test_every_promise_outlasts_each_kind_of_fault(server, faults, tmp_path):
    with RabbitMQ() as broker, server() as database, Storm(tmp_path, broker, database) as storm:
        for fault in (*faults, *ON_BOTH):
            storm.strike(fault)
        assert storm.verdict() == []

        # The verdict can fail: it sees a disk that was swapped behind Roost's back.
        key = min(storm.load.alive & storm.load.disks.keys())
        for disk in tmp_path.rglob(f"{key}.*"):
            disk.write_text("another")
        [problem] = storm.unrest()
        assert "holds 'another'" in problem
