"""Fitting: which providers, cells and CPUs of one node serve a request."""
