"""Keeps the ledger up to date with Nova's databases."""
