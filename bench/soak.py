"""Builds and deletes without pause on real processes, and shows that memory and tables stop growing.

It exits 1 if anything is still growing in the last quarter of the run, or if a promise is broken.
"""

import argparse
import contextlib
import math
import sqlite3
import statistics
import sys
import tempfile
import time

import sqlalchemy as sa

from roost.common.db.engine import Database
from roost.common.requests import KEPT_REFUSALS
from tests.rig.servers import PostgreSQL, RabbitMQ
from tests.system.storm import Storm
from tests.system.storm_faults import AGENTS

SAMPLE_S = 10
TOLERANCE = {"MB": (1.02, 0), "rows": (1.1, 20)}
"""The factor and the margin by which the last quarter's mean may pass that of the quarter before."""
MAY_REACH = {"refusals": KEPT_REFUSALS, "usage_records": math.inf}
"""The tables that a run is too short to fill, or that are never trimmed, with the rows that they may have."""


def sample(storm, database):
    found = {(name, "MB"): daemon.memory_mb for name, daemon in storm.cloud.daemons.items()}
    with database.reading() as connection:
        for table in sa.inspect(connection).get_table_names():
            found[table, "rows"] = connection.scalar(sa.select(sa.func.count()).select_from(sa.table(table)))
    for table in ("claims", "refused"):
        found[f"journals: {table}", "rows"] = sum(_journal_rows(storm.cloud.folder / name, table) for name in AGENTS)
    return found


def _journal_rows(folder, table):
    with contextlib.closing(sqlite3.connect(f"file:{folder}/journal.sqlite?mode=ro", uri=True)) as journal:
        return journal.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    quarter_s, quarters = parser.parse_args().minutes * 15, []
    with (
        tempfile.TemporaryDirectory() as folder,
        RabbitMQ() as broker,
        PostgreSQL() as server,
        Storm(folder, broker, server) as storm,
        contextlib.closing(Database(storm.database_url)) as database,
    ):
        for _ in range(4):
            samples, end = [], time.monotonic() + quarter_s
            while time.monotonic() < end:
                time.sleep(SAMPLE_S)
                samples.append(sample(storm, database))
            quarters.append({key: statistics.mean(each[key] for each in samples) for key in samples[0]})
        problems = storm.verdict()
    print("| Mean of each quarter | First | Second | Third | Last |\n|---|---|---|---|---|")
    for (name, unit), last in quarters[-1].items():
        print(f"| {name}, {unit} | {' | '.join(f'{each[name, unit]:,.1f}' for each in quarters)} |")
        factor, margin = TOLERANCE[unit]
        if last > max(quarters[-2][name, unit] * factor + margin, MAY_REACH.get(name, 0)):
            problems.append(f"{name} is still growing")
    print(f"acknowledged: {len(storm.load.alive) + len(storm.load.deleted)} builds, {len(storm.load.deleted)} deletes")
    print("\n".join(problems) or "nothing grows that should not, and the audit is clean")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
