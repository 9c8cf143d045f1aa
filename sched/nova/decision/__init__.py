"""Puts a request from Nova in Roost's terms, and decides it."""
