"""Filters: which nodes may take a request."""
