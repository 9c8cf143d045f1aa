"""The operator of the fault run, who drains nodes, evacuates a dead machine, and restores the database."""

import collections
import contextlib
import signal
import time

from roost.cli.client.waiting import is_settled
from roost.common.errors import Conflict, NotFound, Unavailable
from roost.testing import wait_until

SETTLE_S = 120
OUTCOMES = {
    "drain": ("drain",),
    "evacuate": ("evacuate from a pool", "evacuate from a local disk"),
    "restore": ("adopt", "delete again"),
}
"""What must have succeeded in a run that has each of the operations."""
RESTORE_ATTEMPTS = 10


def patiently(condition, what):
    """The first true value of a condition that asks Roost, which may be unavailable for a while."""

    def ask():
        with contextlib.suppress(Unavailable):
            if found := condition():
                return found
        time.sleep(0.2)
        return None

    try:
        return wait_until(ask, SETTLE_S)
    except TimeoutError:
        raise TimeoutError(f"waited {SETTLE_S} s for {what}") from None


class Operator:
    def __init__(self, cloud, load, machines, backup, chance):
        self._cloud, self._load, self._machines, self._backup, self._chance = cloud, load, machines, backup, chance
        self._api = cloud.api
        self.succeeded = collections.Counter()
        self.discarded = {}
        """The name of each instance that was evacuated from a local disk, by what that disk held."""
        self.repeated_restores = 0

    def drain(self):
        node = self._chance.choice(patiently(self._movable, "an instance to drain"))["node"]
        with self._load.held():
            self._await_builds()
            leaving = self._depart(node, "drain")
        self.succeeded["drain"] += sum(row["node"] != node for row in self._await_rest(leaving))
        self._post("nodes", node, "enable")
        self._load.spared.clear()

    def evacuate(self):
        """Kill an agent, evacuate all its nodes, and start it again."""
        agent = self._chance.choice(patiently(self._agents_with_both_disks, "an agent with both kinds of disk"))
        nodes = [node["name"] for node in patiently(self._nodes, "the nodes") if node["agent"] == agent]
        self._cloud.daemons[agent].stop(signal.SIGKILL)
        for node in nodes:
            self._post("nodes", node, "fence")
        with self._load.held():
            self._await_builds()
            leaving = {key: each for node in nodes for key, each in self._depart(node, "evacuate").items()}
        # A migration that was under way is no evacuation, and may wait a minute for its source to return.
        for row in self._await_rest([key for key, each in leaving.items() if each["operation"] == "evacuate"]):
            if row["node"] not in nodes:
                fresh = leaving[row["id"]]["fresh_disk"]
                self.succeeded["evacuate from a local disk" if fresh else "evacuate from a pool"] += 1
                if fresh:
                    self.discarded[self._load.disks[row["id"]]] = row["name"]
                    self._load.disks[row["id"]] = row["claim"]
        self._cloud.daemons[agent].start().expect()
        patiently(lambda: all(node["state"] == "up" for node in self._nodes()), "the fences to lift")
        # A delete would erase the old disk too.
        patiently(
            lambda: self.discarded.keys() <= set(self._machines.local_trash()), "the old disks to be in the trash"
        )
        self._load.spared.clear()

    def restore(self):
        """Back up, let users do one of everything, and restore. No daemon stops, and moves are under way at both."""
        load = self._load
        patiently(self._movable, "an instance to back up")
        built = set(load.disks)
        self._backup.take()
        backed_up, deleted, before = load.alive & built, set(load.deleted), load.succeeded.copy()
        wanted = {"build on a pool", "build on a local disk", "stop", "start", "resize", "migrate", "live-migrate"}
        patiently(
            lambda: wanted <= (load.succeeded.copy() - before).keys() and backed_up & (load.deleted - deleted),
            "work for the backup to lack",
        )
        with load.held():
            load.steady = True
        patiently(self._has_only_guests, "builds and deletes to end")
        with load.held():
            self._restore()
            rows = patiently(lambda: load.look(self._api), "the restored instances")
            load.steady = False
            lost, returned = load.alive - rows.keys(), load.deleted & rows.keys()
        assert not lost & backed_up, "the backup lacks instances that were built before it"
        patiently(lambda: self._adopt(lost), "the guests that were built after the backup to be adopted")
        patiently(lambda: self._delete_again(returned, built), "the deleted instances to be in error")

    def _restore(self):
        """A running daemon can make the command fail, and docs/how-to/restore.md says to run it again."""
        for _ in range(RESTORE_ATTEMPTS - 1):
            try:
                return self._backup.restore()
            except RuntimeError as error:
                if not any(cause in str(error) for cause in ("deadlock detected", "Duplicate entry")):
                    raise
                self.repeated_restores += 1
        return self._backup.restore()

    def _has_only_guests(self):
        """A restore rightly loses a build that has no guest, and undoes a delete that has reached no agent."""
        rows = self._load.look(self._api)
        unbuilt = [row for key, row in rows.items() if key not in self._load.disks or key not in self._load.alive]
        for row in unbuilt:
            if row["state"] == "error":
                self._load.delete(self._api, row["id"])
        return not unbuilt and not self._load.doomed

    def _adopt(self, lost):
        for each in self._api.get("audit")["differences"]:
            if each["kind"] == "claim-without-instance" and any(key in each["detail"] for key in lost):
                with contextlib.suppress(Conflict, NotFound):  # its agent is still at work, or this was its other claim
                    lost.remove(self._api.post("adoptions", body={"claim": each["claim"]})["id"])
                    self.succeeded["adopt"] += 1
        return not lost

    def _delete_again(self, returned, built):
        """One whose build was under way at the backup may be built anew. One whose delete was goes by itself."""
        rows = self._api.look_up(sorted(returned))
        returned &= {row["id"] for row in rows}
        for row in rows:
            if row["state"] == "error" or (is_settled(row) and row["id"] not in built):
                self._api.delete("instances", row["id"])
                self.succeeded["delete again"] += row["id"] in built
        return not returned

    def _depart(self, node, route):
        """The departures that have begun, by instance. Users leave those alone, so that their outcomes can be seen."""
        leaving = {each["instance"]: each for each in self._post("nodes", node, route, body={}) if each["operation"]}
        self._load.spared |= leaving.keys()
        return leaving

    def _await_builds(self):
        """A disk must be noted before it moves."""

        def ended():
            return all(row["state"] not in ("scheduling", "building") for row in self._load.look(self._api).values())

        patiently(ended, "builds to end")

    def _await_rest(self, keys):
        rows = []

        def rested():
            rows[:] = self._api.look_up(list(keys))
            return all(map(is_settled, rows))

        patiently(rested, "the instances to leave")
        return rows

    def _movable(self):
        return [row for row in self._load.look(self._api).values() if row["state"] == "active" and not row["group"]]

    def _agents_with_both_disks(self):
        agents = {node["name"]: node["agent"] for node in self._nodes()}
        counts = collections.Counter((agents[row["node"]], bool(row["pool"])) for row in self._movable())
        return sorted({agent for agent in agents.values() if min(counts[agent, True], counts[agent, False]) >= 3})

    def _nodes(self):
        return self._api.get_all("nodes")

    def _post(self, *path, body=None):
        return patiently(lambda: [self._api.post(*path, body=body)], f"an answer to {'/'.join(path)}")[0]
