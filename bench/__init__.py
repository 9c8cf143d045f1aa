"""Benchmarks. Run each alone, from the top of the checkout: `python -m bench.NAME --help`."""
