"""`roost node roll`. Each step is stored before it is taken, so that another run can go on from it."""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost.cli.client.conductor import Api
from roost.cli.client.departures import depart
from roost.cli.client.roll_lease import RollLease
from roost.cli.output import Row, counted, in_natural_order, local_time, warn
from roost.common.errors import Conflict, InvalidInput, RoostError, quoted
from roost.common.planning.rolls import RollProgress, RollStep, WaveNode

REASON = "rolling maintenance"
POLL_S = 0.5
MAX_MISFITS = 8
"""A wave that has any node is complete once this many others have not fitted beside it."""
_OFF = ("down", "fenced")


class RollOrder(NamedTuple):
    aggregate: str
    command: Sequence[str]
    max_unavailable: int
    timeout_s: float
    reboots: bool
    cold: bool


class Roller:
    def __init__(self, api: Api, order: RollOrder) -> None:
        if not order.command:
            raise InvalidInput("give the command to run for each node after --, as in: -- ssh {node} sudo patch-me")
        if order.max_unavailable < 1:
            raise InvalidInput("--max-unavailable must be 1 or more")
        self._api, self._order = api, order
        self._read_nodes()
        if not self._nodes:
            raise InvalidInput(f"the aggregate {quoted(order.aggregate)} has no nodes")
        for program in {order.command[0].replace("{node}", node["name"]) for node in self._nodes.values()}:
            if not shutil.which(program):
                raise InvalidInput(f"there is no program {quoted(program)}; give its arguments as separate words")
        self._lease = RollLease(api, order.aggregate)
        self._progress = self._lease.progress

    def run(self, *, from_start: bool) -> str | None:
        """Returns why it has stopped, or None if every node is done."""
        is_complete = False
        try:
            self._resume(from_start)
            while self._progress.wave or self._begin_wave():
                self._drain()
                self._run_commands()
                self._await_return()
            is_complete = True
        except RoostError as error:
            return error.message
        finally:
            with contextlib.suppress(RoostError):
                self._lease.save(RollProgress() if is_complete else self._progress, release=True)
        return None

    def outcomes(self) -> list[Row]:
        states = dict.fromkeys(self._progress.done, "done") | {k: str(n.step) for k, n in self._progress.wave.items()}
        return [{"name": node["name"], "state": states.get(key, "waiting")} for key, node in self._nodes.items()]

    def _read_nodes(self) -> None:
        names = set(self._api.get("aggregates", self._order.aggregate)["nodes"])
        nodes = in_natural_order([node for node in self._api.each("nodes") if node["name"] in names])
        self._nodes = {node["id"]: node for node in nodes}

    def _names(self, keys: Sequence[str]) -> str:
        return ", ".join(self._nodes[key]["name"] for key in keys)

    def _save(self, progress: RollProgress) -> None:
        self._progress = progress
        self._lease.save(progress)

    def _set_step(self, key: str, step: RollStep) -> None:
        wave = self._progress.wave
        self._save(replace(self._progress, wave=wave | {key: replace(wave[key], step=step)}))

    def _at(self, step: RollStep) -> list[str]:
        return [key for key, node in self._progress.wave.items() if node.step is step]

    def _resume(self, from_start: bool) -> None:
        """Nodes that have left the aggregate are forgotten."""
        done = [key for key in self._progress.done if key in self._nodes and not from_start]
        wave = {key: node for key, node in self._progress.wave.items() if key in self._nodes}
        if from_start:
            wave = {key: replace(node, step=RollStep.DRAINING) for key, node in wave.items()}
        elif done or wave:
            begun = f"going on with the roll of {local_time(self._lease.roll.started_at)}"
            warn(f"{begun}, which has done {counted(len(done), 'node')}; --from-start would do them again")
        self._save(RollProgress(done, wave))

    def _begin_wave(self) -> bool:
        self._read_nodes()
        done = set(self._progress.done)
        if not (waiting := [key for key in self._nodes if key not in done]):
            return False
        off = [key for key, node in self._nodes.items() if node["state"] in _OFF]
        candidates, size = [key for key in waiting if key not in off], self._order.max_unavailable - len(off)
        if size < 1 or not candidates:
            advice = "mend that, or take it out of the aggregate" + ", or raise --max-unavailable" * bool(candidates)
            raise Conflict(f"{self._names(off)} must come up first; {advice}")
        nodes = {key: self._nodes[key] for key in self._fitting(candidates, size)}
        wave = {key: WaveNode(RollStep.DRAINING, n["disabled"] is not None, n["epoch"]) for key, n in nodes.items()}
        self._save(replace(self._progress, wave=wave))
        return True

    def _fitting(self, candidates: Sequence[str], size: int) -> Sequence[str]:
        """Nodes whose instances all have room elsewhere. One that does not fit now is tried again in the next wave."""

        def obstacle(keys: Sequence[str]) -> str | None:
            rows = depart(self._api, "drain", keys, {"cold": self._order.cold, "dry_run": True})
            return next(
                (f"{row['name']} cannot leave {row['node']}: {row['reason']}" for row in rows if row["reason"]), None
            )

        if not (why := obstacle(candidates[:size])):
            return candidates[:size]
        wave, misfits = list[str](), 0
        for key in candidates:
            if len(wave) == size or misfits == MAX_MISFITS:
                break
            if obstacle([*wave, key]):
                misfits += bool(wave)
            else:
                wave.append(key)
        if not wave:
            raise Conflict(f"none of the {counted(len(candidates), 'node')} left can be drained; {why}")
        return wave

    def _drain(self) -> None:
        """Also before a command is run again, since someone may have put the node back in service."""
        keys = [*self._at(RollStep.DRAINING), *self._at(RollStep.RUNNING)]
        self._read_nodes()
        for key in (key for key in keys if self._nodes[key]["disabled"] is None):
            self._api.post("nodes", key, "disable", body={"reason": REASON})
        if occupied := [key for key in keys if self._api.get("nodes", key)["claims"]]:
            warn(f"draining {self._names(occupied)}")
            for row in depart(self._api, "drain", occupied, {"cold": self._order.cold}, wait=True):
                if row["reason"]:
                    raise Conflict(f"{row['name']} cannot leave {row['node']}: {row['reason']}")
        for key in self._at(RollStep.DRAINING):
            self._set_step(key, RollStep.RUNNING)

    def _run_commands(self) -> None:
        """Side by side. Their output goes to standard error, and they cannot read the terminal."""
        running, failures = {}, []
        for key in self._at(RollStep.RUNNING):
            node, wave = self._api.get("nodes", key), self._progress.wave
            self._save(replace(self._progress, wave=wave | {key: replace(wave[key], epoch=node["epoch"])}))
            warn(f"running the command for {node['name']}")
            words = [word.replace("{node}", node["name"]) for word in self._order.command]
            try:
                running[key] = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=sys.__stderr__)
            except OSError as error:
                failures.append(f"cannot run {quoted(words[0])}: {error.strerror}")
        for key, process in running.items():
            if status := process.wait():
                failures.append(f"the command for {self._names([key])} ended with status {status}")
            else:
                self._set_step(key, RollStep.RETURNING)
        if failures:
            self._await_return()
            raise Conflict(f"{'; '.join(failures)}; that stays disabled")

    def _await_return(self) -> None:
        end = time.monotonic() + self._order.timeout_s
        while True:
            for key in filter(self._is_back, self._at(RollStep.RETURNING)):
                wave = dict(self._progress.wave)
                if not wave.pop(key).was_disabled:
                    self._api.post("nodes", key, "enable")
                self._save(RollProgress([*self._progress.done, key], wave))
                warn(f"{self._names([key])} is back: {len(self._progress.done)} of {len(self._nodes)} are done")
            if not (away := self._at(RollStep.RETURNING)):
                return
            if time.monotonic() > end:
                raise Conflict(f"{self._names(away)} did not come back within {self._order.timeout_s:g} s")
            time.sleep(POLL_S)

    def _is_back(self, key: str) -> bool:
        """Its agent must answer now: a node is shown as down only minutes after it has gone."""
        try:
            node = self._api.get("nodes", key)
            has_rebooted = node["epoch"] > self._progress.wave[key].epoch
            is_up = node["state"] not in _OFF and (has_rebooted or not self._order.reboots)
            return is_up and bool(self._api.get("nodes", key, "fence")["agent_answers"])
        except RoostError:
            return False
