"""The users of the fault run. They ask for every operation without pause, and remember what they were told."""

import collections
import contextlib
import itertools
import threading

from roost.cli.client.waiting import is_settled
from roost.common.errors import Conflict, NotFound, RoostError, Unavailable

POPULATION = 80
GROUPS = {f"{policy}-{n}": policy for policy in ("affinity", "anti-affinity") for n in range(3)}
BUILDS = ("build on a pool", "build on a local disk", "build with pins", "build in affinity", "build in anti-affinity")
CHANGES = {
    "stop": ("stopped", None),
    "start": ("active", None),
    "resize": ("verify", "resources"),
    "confirm": (None, None),
    "revert": (None, "resources"),
    "migrate": (None, "node"),
    "live-migrate": ("active", "node"),
}
"""For an operation to count as a success: the state that it must end in, and the field that must have changed."""
KINDS = (*BUILDS, *CHANGES, "delete")
_CHOICES = {
    "active": ("stop", "resize", "resize", "migrate", "live-migrate"),
    "stopped": ("start", "start", "start", "resize", "migrate"),
    "verify": ("confirm", "revert"),
}


class Load:
    def __init__(self, apis, chance, machines):
        self._apis, self._chance, self._machines = apis, chance, machines
        self._names = (f"vm{n}" for n in itertools.count())
        self._stopping = threading.Event()
        self._turns = [threading.Lock() for _ in apis]
        self._threads = [
            threading.Thread(target=self._run, args=each, daemon=True) for each in zip(apis, self._turns, strict=True)
        ]
        self._lock = threading.Lock()
        self._asked, self._deleting, self._deleted_twice = {}, set(), set()
        self.alive, self.deleted = set(), set()
        self.doomed = set()
        """The instances whose deletes are not acknowledged yet."""
        self.disks = {}
        """What the disk of each instance held when it was built. One that was never built has no entry."""
        self.spared = set()
        """The instances to leave alone."""
        self.steady = False
        """Whether to begin no builds and no deletes."""
        self.succeeded, self.surprises = collections.Counter(), []

    def start(self):
        for name, policy in GROUPS.items():
            self._apis[0].post("groups", body={"name": name, "policy": policy})
        for thread in self._threads:
            thread.start()

    def stop(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    @contextlib.contextmanager
    def held(self):
        """No request is on its way within the block. What was acknowledged goes on."""
        with contextlib.ExitStack() as stack:
            for turn in self._turns:
                stack.enter_context(turn)
            yield

    def look(self, api):
        """List the instances by id, and note what has ended."""
        deleting = set(self._deleting)
        rows = {row["id"]: row for row in api.get_all("instances")}
        with self._lock:
            # A build may be stored though its answer was lost.
            self.alive |= {key for key in rows if key not in self.deleted and key not in self.doomed}
            gone = (deleting & self._deleting) - rows.keys()
            self._deleting -= gone
            self.succeeded["delete"] += len(gone)
            for key, row in rows.items():
                if key in self.alive and is_settled(row):
                    self._note_build(row)
                    self._note_change(row)
        return rows

    def finish(self, api):
        """Do what users still owe once they have stopped: repeat deletes that had no answer, and confirm resizes."""
        for key, row in self.look(api).items():
            if row["state"] == "verify" and key in self.alive:
                with contextlib.suppress(Conflict):
                    api.post("instances", key, "confirm")
        for key in list(self.doomed):
            self.delete(api, key)

    def build(self, api, body):
        keys = {row["id"] for row in api.post("instances", body=body)}
        with self._lock:
            self.alive |= keys - self.deleted - self.doomed
        return keys

    def delete(self, api, key):
        with self._lock:
            if key not in self.alive:
                self._deleted_twice.add(key)
            self.alive.discard(key)
            self.doomed.add(key)
        try:
            api.delete("instances", key)
        except NotFound:
            if key not in self._deleted_twice:  # the second delete may overtake the first
                raise
        with self._lock:
            self.deleted.add(key)
            self._deleting.add(key)
            self.doomed.discard(key)
            self._asked.pop(key, None)

    def _note_build(self, row):
        if row["id"] in self.disks or (row["operation"], row["state"]) != ("create", "active"):
            return
        self.disks[row["id"]] = disk = self._machines.disk(row)
        # A disk on a pool may be from an earlier attempt at the same build.
        if not (disk and (row["pool"] or disk == row["claim"])):
            self.surprises.append(f"{row['name']} was built in claim {row['claim']} on a disk that holds {disk!r}")
        self.succeeded["build on a pool" if row["pool"] else "build on a local disk"] += 1
        self.succeeded["build with pins"] += bool(row["pinned_cpus"])
        if row["group"]:
            self.succeeded[f"build in {GROUPS[row['group']]}"] += 1

    def _note_change(self, row):
        request_id, before = self._asked.get(row["id"], (None, None))
        if row["request_id"] == request_id:
            del self._asked[row["id"]]
            state, field = CHANGES[row["operation"]]
            if not row["failed"] and state in (None, row["state"]) and (not field or row[field] != before[field]):
                self.succeeded[row["operation"]] += 1

    def _run(self, api, turn):
        while not self._stopping.wait(0.15):
            try:
                with turn:
                    self._step(api)
            except Unavailable:
                continue
            except RoostError as error:
                self.surprises.append(f"{type(error).__name__}: {error.message}")
            except Exception as error:
                self.surprises.append(f"a user gave up: {error!r}")
                raise

    def _step(self, api):
        rows = [row for key, row in self.look(api).items() if key in self.alive and key not in self.spared]
        built = [row for row in rows if row["id"] in self.disks]
        for key in list(self.doomed):
            self.delete(api, key)
        if not self.steady:
            # An instance that goes to `error` after it was built stays, for the verdict to find.
            unwanted = [row for row in rows if (row["state"] == "error") != (row["id"] in self.disks)]
            if unwanted and len(rows) > self._chance.randrange(POPULATION // 2, POPULATION):
                self.delete(api, self._chance.choice(unwanted)["id"])
            else:
                self._build_any(api)
        idle = [row for row in built if row["state"] in _CHOICES and row["id"] in self.alive]
        if idle:
            weights = [1 if row["state"] == "active" else 5 for row in idle]
            self._change(api, self._chance.choices(idle, weights)[0])

    def _build_any(self, api):
        body = {
            "name": next(self._names),
            "resources": {"VCPU": self._chance.choice([1, 2, 4]), "MEMORY_MB": 512, "DISK_GB": 10},
            "count": self._chance.choice([1, 1, 1, 3]),
            "extra_specs": {"hw:cpu_policy": "dedicated"} if self._chance.random() < 0.3 else {},
            "group": self._chance.choice(list(GROUPS)) if self._chance.random() < 0.3 else None,
        }
        self.build(api, body)

    def _change(self, api, row):
        operation = self._chance.choice(_CHOICES[row["state"]])
        route, body = operation, None
        if operation == "resize":
            body = {
                "resources": {"VCPU": self._chance.choice([1, 2, 4, 8]), "MEMORY_MB": self._chance.choice([512, 1024])}
            }
        elif operation.endswith("migrate"):
            route, body = "migrate", {"live": operation == "live-migrate"}
        try:
            begun = api.post("instances", row["id"], route, body=body)
            if not is_settled(begun):  # a confirm that comes second is accepted, and does nothing
                self._asked[row["id"]] = begun["request_id"], row
        except Conflict:  # another user or the operator was first, or its node is fenced
            pass
        except NotFound:
            if row["id"] in self.alive:
                raise
