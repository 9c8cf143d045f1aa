"""Reads Nova's databases."""
