"""Guests that are only rows in a file. Like real ones, they outlive the agent and its journal."""

import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

import msgspec
from msgspec.structs import replace
from oslo_config import cfg

from roost.agent.discovery import this_machine
from roost.agent.drivers.base import Driver, DriverError, Guest, RequestError
from roost.agent.drivers.simulated.consoles import Console, Consoles, address_in, boot_lines, parse_subnet
from roost.agent.drivers.simulated.disks import Disks
from roost.agent.drivers.trash import TrashIndex, explaining_file_errors
from roost.agent.fleet_file import Fleet, read_fleet
from roost.agent.fleet_file.architecture import with_architecture
from roost.agent.state_dir import state_folder
from roost.common.claims import Claim
from roost.common.errors import quoted
from roost.common.guests import Firmware, GuestStatus, Setting
from roost.common.options import Options
from roost.common.orders import GuestSpec, TrashLabel
from roost.common.resources import Feature, Kind, NodeFacts, NodeSpec, Seeds
from roost.common.trash import TrashEntry

FACTS = NodeFacts(
    driver="simulated",
    kinds=tuple(Kind),
    features=tuple(Feature),
    settings=tuple(Setting),
    firmwares=tuple(Firmware),
    port_ranges=((1, 65535),),
)

_SCHEMA = """
    PRAGMA journal_mode=WAL;
    PRAGMA synchronous=OFF;
    CREATE TABLE IF NOT EXISTS machines (name TEXT PRIMARY KEY, id TEXT NOT NULL, present INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS guests (id TEXT PRIMARY KEY, claim BLOB NOT NULL, running INTEGER NOT NULL);
"""


class SimulatedDriver(Driver):
    """Tests may set `before`, which is called with each operation's name and claim, to delay or fail it."""

    options: ClassVar[Options] = {
        "agent": [
            cfg.StrOpt(
                "fleet",
                help="The simulated driver's nodes, as a YAML file; a relative path starts from the "
                "configuration file's folder. Without one, its node is this machine.",
            )
        ],
        "simulated": [
            cfg.FloatOpt("delay", default=0.0, min=0, help="Seconds that each operation on a guest takes."),
            cfg.ListOpt("failing_nodes", default=[], help="Patterns of node names on which no guest starts."),
            cfg.StrOpt("subnet", help="A network, such as 192.0.2.0/24, from which guests get a made-up address."),
            cfg.StrOpt(
                "pool_path",
                help="A folder, the same for all agents, for the disks on pools. Without one, each agent keeps "
                "its own, and takes a pool's disk that it lacks on trust.",
            ),
        ],
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self.before: Callable[[str, Claim], None] = lambda operation, claim: None
        self._fleet = _fleet_of(conf)
        self._subnet = parse_subnet(conf.simulated.subnet)
        self._lock = threading.RLock()
        self._file: sqlite3.Connection | None = None
        self._guests: dict[str, Guest] = {}
        self._nodes: dict[str, NodeSpec] = {}
        self.disks = Disks(conf)
        self._trash = TrashIndex()

    def reload(self, conf: cfg.ConfigOpts) -> None:
        fleet, subnet = _fleet_of(conf), parse_subnet(conf.simulated.subnet)
        with self._lock:
            self.conf, self._fleet, self._subnet, self._nodes = conf, fleet, subnet, {}
            self.disks.conf = conf

    def close(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
                self._file = None

    def nodes(self) -> Sequence[NodeSpec]:
        with self._lock:
            if self._fleet is None:
                spec = this_machine(self.conf, FACTS)
                facts = replace(spec.facts, capabilities=with_architecture(spec.facts.capabilities, FACTS.kinds))
                self._nodes = {spec.id: replace(spec, facts=facts)}
            elif not self._nodes:
                specs = self._fleet.nodes(self._identify(self._fleet.names), FACTS, self.conf)
                self._nodes = {spec.id: spec for spec in specs}
            return self._trash.reserve(self._nodes.values())

    def guests(self) -> Sequence[Guest]:
        with self._lock:
            self._take_arrivals()
            awaited = (claim for claim in self.disks.awaited() if claim.id not in self._guests)
            return [*self._guests.values(), *(Guest(claim, running=False, awaited=True) for claim in awaited)]

    def seeds(self) -> Seeds:
        return self._fleet.seeds if self._fleet else Seeds()

    def boot_id(self) -> str:
        """Each start of the agent stands for a reboot. Guests outlive it, unless a test has stopped them."""
        return str(uuid.uuid4())

    def status_of(self, claims: Sequence[Claim]) -> Mapping[str, GuestStatus]:
        with self._lock:
            self._open()
            consoles, subnet, statuses = self._consoles.by_claim, self._subnet, {}
            for claim in (each for each in claims if (subnet or each.id in consoles) and each.id in self._guests):
                addresses = (address_in(subnet, claim.instance),) if subnet and self._guests[claim.id].running else ()
                console = consoles.get(claim.id, Console())
                statuses[claim.id] = GuestStatus(addresses, console.exit_code, console.out_of_memory)
            return statuses

    def log(self, claim: Claim) -> str:
        with self._lock:
            self._existing(claim)
            lines = ("a simulated guest has booted", *self._consoles.by_claim.get(claim.id, Console()).lines)
        return "".join(f"{line}\n" for line in lines)

    def end(self, claim: Claim, exit_code: int = 0, *, out_of_memory: bool = False) -> None:
        """For tests: the guest ends by itself, as a container does."""
        with self._lock:
            self._existing(claim)
            self._consoles.write(claim.id, f"exit code {exit_code}", exit_code=exit_code, out_of_memory=out_of_memory)
            self._keep(claim, running=False)

    def create(self, claim: Claim, guest: GuestSpec, *, keep_disks: bool = False, live: bool = False) -> None:
        self._begin("create", claim)
        node = self._nodes.get(claim.node)
        if node and any(fnmatchcase(node.name, pattern) for pattern in self.conf.simulated.failing_nodes):
            raise DriverError("[simulated] failing_nodes has this node")
        images = node.facts.images if node else None
        if images is not None and guest.image and guest.image not in images and not keep_disks:
            raise RequestError(f"there is no image {quoted(guest.image)}")
        if live:
            self._existing(claim)
        with self._lock:
            self.disks.attach(claim, keep=keep_disks, name=guest.name)
            self._open()
            if claim.id not in self._consoles.by_claim:
                self._consoles.write(claim.id, *boot_lines(guest))
            self._keep(claim, running=not guest.stopped)

    def destroy(self, claim: Claim, *, keep_disks: bool = False) -> None:
        self._begin("destroy", claim)
        with self._lock:
            self.disks.release(claim, keep=keep_disks)
            self._forget(claim)

    def discard(self, claim: Claim, label: TrashLabel) -> None:
        self._begin("destroy", claim)
        with self._lock, explaining_file_errors():
            self.disks.discard(claim, label)
            self._forget(claim)

    def has_disks(self, claim: Claim) -> bool:
        with self._lock:
            return self.disks.is_present(claim)

    def trash_entries(self) -> Sequence[TrashEntry]:
        return self._trash.read(self.disks.trash)

    def restore(self, claim: Claim, entry: str, label: TrashLabel) -> str | None:
        self._begin("restore", claim)
        with self._lock, explaining_file_errors():
            if self._guests[self._existing(claim).id].running:
                raise DriverError("the disk of a running guest cannot be replaced")
            return self.disks.restore(claim, entry, label)

    def empty_trash(self, entry: str) -> bool:
        with explaining_file_errors():
            return any(folder.erase(entry) for folder in self.disks.trash.values())

    def start(self, claim: Claim) -> None:
        self._begin("start", claim)
        with self._lock:
            self.disks.attach(self._existing(claim), keep=True)
            if not self._guests[claim.id].running:
                self._consoles.write(claim.id, "it has started again")
            self._keep(claim, running=True)

    def stop(self, claim: Claim) -> None:
        self._begin("stop", claim)
        self._keep(self._existing(claim), running=False)

    def receive(self, claim: Claim, guest: GuestSpec, *, live: bool = False) -> str:
        self._begin("receive", claim)
        with self._lock:
            return self.disks.expect(claim)

    def send(self, claim: Claim, arriving: Claim, address: str, *, live: bool = False) -> None:
        self._begin("send", claim)
        if self.disks.has_arrived(arriving, address):
            self._forget(claim)
            return
        self.disks.send(self._existing(claim), arriving, address, live=live)
        if live:
            self._forget(claim)

    def _take_arrivals(self) -> None:
        with self._lock:
            self._open()
            for claim in self.disks.arrivals():
                if claim.id not in self._guests:
                    self._keep(claim, running=True)

    def _begin(self, operation: str, claim: Claim) -> None:
        self.before(operation, claim)
        if delay := self.conf.simulated.delay:
            time.sleep(delay)

    def _existing(self, claim: Claim) -> Claim:
        self._take_arrivals()
        if claim.id not in self._guests:
            raise DriverError("the guest does not exist")
        return claim

    def _keep(self, claim: Claim, *, running: bool) -> None:
        with self._lock, self._open() as file:
            file.execute("REPLACE INTO guests VALUES (?, ?, ?)", (claim.id, msgspec.json.encode(claim), running))
            self._guests[claim.id] = Guest(claim, running)

    def _forget(self, claim: Claim) -> None:
        with self._lock, self._open() as file:
            file.execute("DELETE FROM guests WHERE id = ?", (claim.id,))
            self._guests.pop(claim.id, None)
            self._consoles.forget(claim.id)

    def _open(self) -> sqlite3.Connection:
        if self._file is None:
            file = sqlite3.connect(state_folder(self.conf) / "simulated.sqlite", check_same_thread=False)
            file.executescript(_SCHEMA)
            self._guests = {
                key: Guest(msgspec.json.decode(claim, type=Claim), bool(running))
                for key, claim, running in file.execute("SELECT * FROM guests")
            }
            self._consoles = Consoles(file)
            self._file = file
        return self._file

    def _identify(self, names: Sequence[str]) -> dict[str, str]:
        """Each machine's stored id. If as many names appear as disappear, those machines were renamed."""
        with self._open() as file:
            rows = file.execute("SELECT name, id, present FROM machines ORDER BY rowid").fetchall()
            ids, listed = {name: key for name, key, _ in rows}, set(names)
            gone = [name for name, _, present in rows if present and name not in listed]
            new = [name for name in names if name not in ids]
            renamed = [ids.pop(name) for name in gone] if len(gone) == len(new) else []
            ids.update(zip(new, renamed or [str(uuid.uuid4()) for _ in new], strict=True))
            file.execute("DELETE FROM machines")
            file.executemany("INSERT INTO machines VALUES (?, ?, ?)", [(n, k, n in listed) for n, k in ids.items()])
        return ids


def _fleet_of(conf: cfg.ConfigOpts) -> Fleet | None:
    if not conf.agent.fleet:
        return None
    folders = [Path(file).parent for file in reversed(conf.config_file or ())] + [*map(Path, conf.config_dirs)]
    places = [folder / conf.agent.fleet for folder in folders]
    return read_fleet(next((place for place in places if place.exists()), conf.agent.fleet))
