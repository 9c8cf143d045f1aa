"""What each release stored opens, whole, in this one, and its unfinished work can be finished."""

import contextlib
import itertools
import json
import subprocess
import time
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from roost.cli.client.conductor import Api
from roost.common.context import Context
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.http import tokens
from roost.conductor.state import documents, events, flavors, guest_configs, instance_rows, shared_parts, usage
from roost.conductor.state.store import InstanceStore
from roost.sched.ledger import refusals
from roost.sched.ledger import store as ledger
from roost.testing import Cloud
from roost.testing.cloud import write_config
from tests.rig.cache_check import check_cloud
from tests.rig.deployment import BIN
from tests.stored.load import load, rows_of

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/shown.json"))
FIRST = RELEASES[0]
NODE_COLUMNS = ("node", "former_node")
ON_A_SERVER = [pytest.mark.long, pytest.mark.servers]

on_each_database = pytest.mark.parametrize(
    "database_url",
    ["sqlite", pytest.param("postgresql", marks=ON_A_SERVER), pytest.param("mariadb", marks=ON_A_SERVER)],
    indirect=True,
)


def config_for(folder, url):
    settings = {"DEFAULT": {"transport_url": "fake:/", "state_path": folder}, "database": {"connection": url}}
    return write_config(
        folder / "roost.conf", settings | {kind: {"bind": "127.0.0.1:0"} for kind in ("scheduler", "conductor")}
    )


def sync(cli, folder, url):
    """Run `roost db sync`, and check that it keeps every stored value and ends with the tables that the code has."""
    before = rows_of(url)
    ran = cli(None, "db", "sync", "--config-file", config_for(folder, url))
    with contextlib.closing(Database(url)) as database, database.reading() as connection:
        assert (ran.status, ran.out) == (0, f"the database has schema {schema.versions(database)[1]}\n")
        declared = [
            module.METADATA
            for module in (
                tokens,
                documents,
                events,
                flavors,
                guest_configs,
                shared_parts,
                instance_rows,
                usage,
                ledger,
                refusals,
            )
        ]
        assert compare_metadata(MigrationContext.configure(connection), declared) == []
    after = rows_of(url)
    for table in before.keys() - {"alembic_version"}:
        for then, now in zip(before[table], after[table], strict=True):
            assert [key for key in then if now[key] != then[key] and key not in (*NODE_COLUMNS, "state")] == []


def check_node_columns(url):
    """In the first release's instances, a resize to another node awaits confirm, and a build was refused."""
    listings = json.loads((FIRST / "shown.json").read_text())["listings"]
    expected = {row["name"]: (row["node_id"], None) for row in listings["instances"]}
    [former] = {node["id"] for node in listings["nodes"]} - {expected["resized"][0]}
    expected["resized"] = (expected["resized"][0], former)
    assert expected["refused"] == (None, None)
    assert {row["name"]: (row["node"], row["former_node"]) for row in rows_of(url)["instances"]} == expected
    states = {row["name"]: row["state"] for row in listings["instances"]}
    assert {row["name"]: row["state"] for row in rows_of(url)["instances"]} == states


@on_each_database
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stored_database_and_journal_open(release, database_url, cli, tmp_path):
    load(release, tmp_path, database_url)
    sync(cli, tmp_path, database_url)
    shown = json.loads((release / "shown.json").read_text())

    with Cloud(tmp_path, shown["fleet"], transport="local", database=database_url) as cloud:
        for listing, rows in shown["listings"].items():
            for then, now in zip(rows, Api(cloud.url, cloud.token).get(listing), strict=True):
                then.pop("epoch", None)
                if then.get("explanation"):
                    then["explanation"].setdefault("gave_up", False)
                assert {key: now[key] for key in then} == then
        assert cloud.audit() == []
        check_cloud(cloud)
        cloud.conductor.confirm_move(Context(), "resized")
        confirmed = cloud.settled("resized")
        assert (confirmed.state, confirmed.failed, confirmed.resources["VCPU"]) == ("active", False, 3)
        for instance in shown["listings"]["instances"]:
            cloud.delete(instance["id"])
        assert cloud.used("cn-1") == cloud.used("cn-2") == {}


@on_each_database
def test_the_migration_notes_the_nodes_of_each_instance(database_url, cli, tmp_path):
    load(FIRST, tmp_path, database_url)
    sync(cli, tmp_path, database_url)
    check_node_columns(database_url)


@on_each_database
@pytest.mark.parametrize("kind", ["scheduler", "conductor"])
def test_a_daemon_refuses_the_old_schema_and_says_what_to_run(kind, database_url, tmp_path):
    load(FIRST, tmp_path, database_url)
    before = rows_of(database_url)
    command = [BIN / f"roost-{kind}", "--config-file", config_for(tmp_path, database_url)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode != 0
    assert "the database has schema 0001" in done.stderr
    assert "run `roost db sync`" in done.stderr
    assert "Traceback" not in done.stderr
    assert rows_of(database_url) == before


class CutShortError(Exception):
    pass


def sync_cut_short(url, changes):
    """Migrate, and break off before the statement after that many changes. Returns whether there was one."""
    count = itertools.count()

    def cut(connection, cursor, statement, *_):
        if statement.split()[0] in ("ALTER", "CREATE", "UPDATE") and next(count) == changes:
            raise CutShortError

    with contextlib.closing(Database(url)) as database:
        sa.event.listen(database.engine, "before_cursor_execute", cut)
        try:
            schema.sync(database)
        except CutShortError:
            return True
    return False


@pytest.mark.long
def test_a_migration_cut_short_on_mariadb_can_be_run_again(mariadb, cli, tmp_path):
    """MariaDB commits each change of a table by itself, so the cut is made after each in turn."""
    left_behind = set()
    for changes in itertools.count():
        (folder := tmp_path / str(changes)).mkdir()
        load(FIRST, folder, url := mariadb.new_url())
        if not sync_cut_short(url, changes):
            break
        rows = rows_of(url)
        left_behind.add(tuple(name for name in NODE_COLUMNS if name in rows["instances"][0]))
        sync(cli, folder, url)
        check_node_columns(url)
    assert left_behind == {(), ("node",), ("node", "former_node")}


@on_each_database
def test_the_migration_stores_equal_large_fields_once(database_url, tmp_path):
    load(FIRST, tmp_path, database_url)
    hints, table = {"note": ["ü" * 4096] * 10}, instance_rows.INSTANCES
    with contextlib.closing(Database(database_url)) as database:
        with database.transaction() as db:
            for key, text in db.execute(sa.select(table.c.id, table.c.body)).all():
                body = json.loads(text)
                body["placing"]["hints"] = hints
                db.execute(table.update().where(table.c.id == key).values(body=json.dumps(body)))
        schema.sync(database)
        rows = rows_of(database_url)
        assert [part["users"] for part in rows["instance_parts"]] == [len(rows["instances"])]
        assert not any('hints":{"note' in row["body"] for row in rows["instances"])
        instances = InstanceStore(database, time.time)
        found = list(instances.filled(list(instances.everything())))
        assert [each.placing.hints for each in found] == [{"note": tuple(hints["note"])}] * len(rows["instances"])
        assert len(instances.swap([(each, None) for each in found])) == len(found)
        assert rows_of(database_url)["instance_parts"] == []
