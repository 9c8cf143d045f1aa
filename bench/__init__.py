"""Benchmarks. Run each alone, from the top of the checkout: `python -m bench.NAME --help`."""

from roost.common.daemon.concurrency import tame_eventlet

tame_eventlet()
