"""Fitting: which providers, NUMA cells and CPUs of one node serve a request."""
