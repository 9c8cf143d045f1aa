"""Starts Nova's side, gives it one test at a time, and serves its calls. Each message is a line of JSON."""

import json
import logging
import re
import subprocess
import tempfile
import time
import traceback
from pathlib import Path

from tests.rig.ports import free_port
from tests.sched.nova.functional.roost_side import RoostSide

NOVA_SIDE = Path(__file__).with_name("nova_side") / "main.py"
TESTS_PER_PROCESS = 60
"""Nova's side frees little of what a test leaves."""


class Runner:
    def __init__(self, python, scratch, logs, tally, *, stock):
        self._python, self._scratch, self._logs, self._tally = python, scratch, logs, tally
        self._errors = logs / "nova.log"
        self._nova = None
        logging.basicConfig(filename=logs / "roost.log", level=logging.INFO)
        self._roost = None if stock else RoostSide(scratch, free_port(), self._neutron_get)

    def run(self, names):
        try:
            tests = self._order("list", names=names)
            if not tests:
                raise SystemExit(f"Nova's side found no tests:\n{self._errors.read_text()[-2000:]}")
            self._tally.expect(names, tests)
            print(f"{len(tests)} tests", flush=True)
            for count, test in enumerate(tests, 1):
                self._run_one(test)
                if count % TESTS_PER_PROCESS == 0:
                    self._end_nova()
        finally:
            self._end_nova()

    def _run_one(self, test):
        logging.info("===== %s", test)
        began = time.monotonic()
        try:
            verdict, output = self._order("run", test=test) or ("failed", "it hung or crashed: see nova.log")
        finally:
            decisions = self._roost.stop() if self._roost else []
        self._tally.add(test, verdict, output)
        print(f"{verdict} {test} ({time.monotonic() - began:.1f} s, {len(decisions)} decisions)", flush=True)
        if verdict == "failed":
            (self._logs / f"{re.sub(r'[^A-Za-z0-9_.]', '_', test)[-200:]}.txt").write_text(
                "\n".join([output, *decisions])
            )
            for line in (*output.strip().splitlines()[-2:], *decisions[-2:]):
                print(f"    {line[:300]}", flush=True)

    def _order(self, what, **arguments):
        """Nova's answer, or None if its process has ended. The next order then starts another."""
        self._nova = self._nova or self._start_nova()
        try:
            message = self._exchange({"do": what, **arguments})
            while "do" in message:
                message = self._exchange(self._served(**message))
        except (EOFError, BrokenPipeError):
            self._end_nova()
            return None
        return message["result"]

    def _served(self, do, **arguments):
        try:
            return {"result": getattr(self._roost, do)(**arguments)}
        except Exception:
            logging.exception("Roost's side failed")
            return {"error": traceback.format_exc()}

    def _neutron_get(self, path):
        return self._exchange({"get": path})["result"]

    def _exchange(self, message):
        self._nova.stdin.write(json.dumps(message).encode() + b"\n")
        self._nova.stdin.flush()
        if not (line := self._nova.stdout.readline()):
            raise EOFError
        return json.loads(line)

    def _start_nova(self):
        command = [self._python, "-B", NOVA_SIDE, tempfile.mkdtemp(dir=self._scratch)]
        if self._roost:
            command.append(str(self._roost.port))
        with self._errors.open("a") as errors:
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)

    def _end_nova(self):
        if self._nova:
            self._nova.kill()
            self._nova.communicate()
            self._nova = None
