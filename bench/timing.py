"""Timing and progress lines, for all benchmarks."""

import math
import sys
import time


def say(*words):
    print(time.strftime("%T"), *words, file=sys.stderr, flush=True)


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def p99(spans):
    return sorted(spans)[math.ceil(0.99 * len(spans)) - 1]
