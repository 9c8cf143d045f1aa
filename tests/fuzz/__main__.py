"""Fuzzes one parser: `pip install atheris`, then `python -m tests.fuzz TARGET [CPU_SECONDS]`.

It goes on past a failure, and prints the first input that fails at each place. Add that to test_findings.py.
"""

import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["roost"]):
    from tests.fuzz.targets import TARGETS


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        raise SystemExit(f"name a target: {', '.join(TARGETS)}")
    name, seconds = sys.argv[1], float(sys.argv[2]) if len(sys.argv) > 2 else 60
    target, corpus = TARGETS[name], tempfile.TemporaryDirectory()
    for index, seed in enumerate(target.seeds):
        Path(corpus.name, str(index)).write_bytes(seed)
    executions, places, start = 0, set(), time.process_time()

    def run(data):
        nonlocal executions
        executions += 1
        try:
            target(data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (frame.filename, frame.lineno, str(error)[:24])) not in places:
                places.add(place)
                print(f"{frame.filename}:{frame.lineno}: {error!r:.200}\n    {data!r}", flush=True)
        if (spent := time.process_time() - start) > seconds:
            print(f"{name}: {executions} executions in {spent:.0f} CPU-seconds, {len(places)} findings", flush=True)
            corpus.cleanup()
            os._exit(bool(places))  # libFuzzer itself can only stop by the wall clock

    atheris.Setup([sys.argv[0], corpus.name, "-max_len=1024", "-verbosity=0", "-print_final_stats=1"], run)
    atheris.Fuzz()


main()
