"""Runs seeds of the simulation. One seed alone is replayed step by step."""

import argparse
import sys
import time
from collections import Counter

from tests.simulation.broken_rules import BROKEN, Rules
from tests.simulation.chance import Violation
from tests.simulation.world import run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("seed", type=int, help="the first seed")
    parser.add_argument("--count", type=int, default=1, help="how many seeds to run")
    parser.add_argument("--break-rule", type=int, choices=sorted(BROKEN), help="break this claim rule on purpose")
    args = parser.parse_args()
    seen, failures, start = Counter(), 0, time.process_time()
    for seed in range(args.seed, args.seed + args.count):
        try:
            seen += run(seed, BROKEN.get(args.break_rule, Rules), print if args.count == 1 else None)
        except Violation as violation:
            failures += 1
            print(f"seed {seed}: {violation}", flush=True)
        except Exception as error:
            error.add_note(f"in seed {seed}")
            raise
    print(", ".join(f"{what}: {count}" for what, count in sorted(seen.items())))
    print(f"{failures} of {args.count} seeds failed, in {time.process_time() - start:.0f} s of CPU time")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
