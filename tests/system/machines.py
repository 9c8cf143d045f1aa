"""What the simulated machines of a deployment really hold, read from their files and not through Roost."""

import contextlib
import sqlite3

import msgspec

from roost.agent.drivers.base import Guest
from roost.common.claims import Claim

POOLS = "pools"
"""The folder, within the deployment's, to give as `[simulated] pool_path`."""


class Machines:
    def __init__(self, folder):
        self._folder = folder

    def guests(self):
        """The guests of all agents, by instance."""
        found = {}
        for path in self._folder.glob("*/simulated.sqlite"):
            with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as file:
                for claim, running in file.execute("SELECT claim, running FROM guests"):
                    guest = Guest(msgspec.json.decode(claim, type=Claim), bool(running))
                    found.setdefault(guest.claim.instance, []).append(guest)
        return found

    def disk(self, row):
        """What the disk holds that is where an instance's row says: the id of the claim that it was first made for."""
        pattern = f"{POOLS}/{row['id']}.*" if row["pool"] else f"*/simulated/disks/{row['id']}.{row['node_id']}"
        return next(iter(self._read(pattern)), None)

    def local_trash(self):
        """What each disk in the nodes' trash holds."""
        return self._read("*/simulated/trash/" + "?" * 36)

    def problems(self, row, disk, guests=None):
        """How the machines differ from one guest that is as the row says, on the disk that holds `disk`."""
        own = (self.guests() if guests is None else guests).get(row["id"], [])
        found = [(each.claim.id, each.claim.node, each.running) for each in own]
        problems = []
        if found != [(row["claim"], row["node_id"], row["state"] == "active")]:
            problems.append(f"{row['name']} is {row['state']} in claim {row['claim']}, and its guests are {found}")
        if (held := self.disk(row)) is None or held != disk:
            problems.append(f"the disk of {row['name']} holds {held!r}, not {disk!r}")
        return problems

    def _read(self, pattern):
        contents = []
        for path in self._folder.glob(pattern):
            with contextlib.suppress(FileNotFoundError):
                contents.append(path.read_text())
        return contents
