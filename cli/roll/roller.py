"""The steps of a roll. Each is stored before it is taken, so that another run can go on from it."""

import contextlib
import shutil
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost.cli.client.conductor import Api
from roost.cli.client.departures import depart
from roost.cli.output import Row, counted, in_natural_order, local_time, warn
from roost.cli.roll.commands import for_node, run_commands
from roost.cli.roll.lease import RollLease
from roost.common.errors import Conflict, InvalidInput, RoostError, quoted
from roost.common.planning.rolls import RollProgress, RollStep, WaveNode

REASON = "rolling maintenance of "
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
    command_timeout_s: float | None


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
        for program in {for_node(order.command, node["name"])[0] for node in self._nodes.values()}:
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
        except KeyboardInterrupt:
            return "it was interrupted"
        finally:
            with contextlib.suppress(RoostError):
                self._lease.save(RollProgress() if is_complete else self._progress, release=True)
        return None

    def outcomes(self) -> list[Row]:
        states = dict.fromkeys(self._progress.done, "done") | dict.fromkeys(self._progress.wave, "unfinished")
        return [{"name": node["name"], "state": states.get(key, "waiting")} for key, node in self._nodes.items()]

    def _read_nodes(self) -> None:
        aggregate = self._api.get("aggregates", self._order.aggregate)
        names, self._tag = set(aggregate["nodes"]), f" ({aggregate['id'][:8]})"
        self._reason = f"{REASON}{aggregate['name'][:200]}{self._tag}"
        nodes = in_natural_order([node for node in self._api.each("nodes") if node["name"] in names])
        self._nodes = {node["id"]: node for node in nodes}

    def _is_ours(self, node: Row) -> bool:
        return bool(node["disabled"] and node["disabled"].startswith(REASON) and node["disabled"].endswith(self._tag))

    def _is_anothers(self, node: Row) -> bool:
        """Whether the roll of another aggregate has it."""
        return (node["disabled"] or "").startswith(REASON) and not self._is_ours(node)

    def _unavailable(self) -> list[str]:
        return [key for key, node in self._nodes.items() if node["state"] in _OFF or self._is_anothers(node)]

    def _stop_for(self, keys: Sequence[str], *, or_raise_limit: bool) -> Conflict:
        causes = "; ".join(f"{self._nodes[key]['name']} {self._nodes[key]['reason']}" for key in keys[:5])
        return Conflict(
            f"{causes}; mend that, or take it out of the aggregate" + ", or raise --max-unavailable" * or_raise_limit
        )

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
        off = self._unavailable()
        candidates, size = [key for key in waiting if key not in off], self._order.max_unavailable - len(off)
        if size < 1 or not candidates:
            raise self._stop_for(off, or_raise_limit=bool(candidates))
        wave = {key: WaveNode(RollStep.DRAINING) for key in self._fitting(candidates, size)}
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
            self._api.post("nodes", key, "disable", body={"reason": self._reason})
        if occupied := [key for key in keys if self._api.get("nodes", key)["claims"]]:
            warn(f"draining {self._names(occupied)}")
            for row in depart(self._api, "drain", occupied, {"cold": self._order.cold}, wait=True):
                if row["reason"]:
                    raise Conflict(f"{row['name']} cannot leave {row['node']}: {row['reason']}")
        for key in self._at(RollStep.DRAINING):
            self._set_step(key, RollStep.RUNNING)

    def _run_commands(self) -> None:
        if not (keys := self._at(RollStep.RUNNING)):
            return
        self._read_nodes()
        if shared := [key for key in keys if self._is_anothers(self._nodes[key])]:
            raise self._stop_for(shared, or_raise_limit=False)
        off = [key for key in self._unavailable() if key not in self._progress.wave]
        if off and len(off) + len(self._progress.wave) > self._order.max_unavailable:
            raise self._stop_for(off, or_raise_limit=True)
        begun = {key: WaveNode(RollStep.RUNNING, self._nodes[key]["epoch"]) for key in keys}
        self._save(replace(self._progress, wave=self._progress.wave | begun))
        warn(f"running the command for {self._names(keys)}")
        commands, failures = {key: for_node(self._order.command, self._nodes[key]["name"]) for key in keys}, []
        with contextlib.closing(run_commands(commands, self._order.command_timeout_s)) as outcomes:
            for key, failure in outcomes:
                if failure:
                    failures.append(f"the command for {self._names([key])} {failure}")
                else:
                    self._set_step(key, RollStep.RETURNING)
        if failures:
            self._await_return()
            raise Conflict("; ".join(failures))

    def _await_return(self) -> None:
        end = time.monotonic() + self._order.timeout_s
        while True:
            answering = {key: node for key in self._at(RollStep.RETURNING) if (node := self._if_answering(key))}
            for key, node in answering.items():
                if node["epoch"] > self._progress.wave[key].epoch or not self._order.reboots:
                    self._finish(key, node)
            if not (away := self._at(RollStep.RETURNING)):
                return
            if time.monotonic() > end:
                break
            time.sleep(POLL_S)
        within = f"within {self._order.timeout_s:g} s"
        if silent := [key for key in away if key not in answering]:
            raise Conflict(f"{self._names(silent)} did not come back {within}")
        for key in away:
            self._set_step(key, RollStep.RUNNING)
        raise Conflict(f"{self._names(away)} did not reboot {within}, and will get the command again")

    def _finish(self, key: str, node: Row) -> None:
        """A node that someone else has disabled stays so."""
        if self._is_ours(node):
            self._api.post("nodes", key, "enable")
        wave = {other: each for other, each in self._progress.wave.items() if other != key}
        self._save(RollProgress([*self._progress.done, key], wave))
        warn(f"{node['name']} is back: {len(self._progress.done)} of {len(self._nodes)} are done")

    def _if_answering(self, key: str) -> Row | None:
        """Its agent must answer now: a node is shown as down only minutes after it has gone."""
        with contextlib.suppress(RoostError):
            if self._api.get("nodes", key, "fence")["agent_answers"]:
                node: Row = self._api.get("nodes", key)
                return None if node["state"] in _OFF else node
        return None
