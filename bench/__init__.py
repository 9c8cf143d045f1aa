"""Benchmarks. Run each alone, from the top of the checkout: `python -m bench.NAME --help`.

`cloud` and `timing` are no benchmarks, but what several of them share.
"""

from roost.common.daemon.concurrency import quiet_eventlet_import

quiet_eventlet_import()
