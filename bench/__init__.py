"""Benchmarks. Run each alone, from the top of the checkout: `python -m bench.NAME --help`."""

from roost.common.daemon.concurrency import quiet_eventlet_import

quiet_eventlet_import()
