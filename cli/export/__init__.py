"""Writes a running cloud out as a fleet file or a trace."""
