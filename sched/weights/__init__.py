"""Weighers: which of the nodes that may take a request is best."""
