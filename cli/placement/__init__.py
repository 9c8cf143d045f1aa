"""Copies between a Placement and Roost. Both speak the same protocol, so import and export are one procedure."""
