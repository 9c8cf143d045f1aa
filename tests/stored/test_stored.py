"""What each release stored opens, whole, in this one, and its unfinished work can be finished."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from roost.cli.client.conductor import Api
from roost.common.context import Context
from roost.testing import Cloud
from tests.rig.cache_check import check_cloud
from tests.stored.make import FILES

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/shown.json"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stored_database_and_journal_open(release, tmp_path):
    (tmp_path / "agent").mkdir()
    for file in FILES:
        with contextlib.closing(sqlite3.connect(tmp_path / file)) as restored:
            restored.executescript((release / f"{Path(file).stem}.sql").read_text())
    shown = json.loads((release / "shown.json").read_text())

    with Cloud(tmp_path, shown["fleet"], transport="local") as cloud:
        for listing, rows in shown["listings"].items():
            for then, now in zip(rows, Api(cloud.url, cloud.token).get(listing), strict=True):
                then.pop("epoch", None)
                assert {key: now[key] for key in then} == then
        assert cloud.audit() == []
        check_cloud(cloud)
        cloud.conductor.confirm_move(Context(), "resized")
        assert cloud.settled("resized").resources["VCPU"] == 3
        for instance in shown["listings"]["instances"]:
            cloud.delete(instance["id"])
        assert cloud.used("cn-1") == cloud.used("cn-2") == {}
