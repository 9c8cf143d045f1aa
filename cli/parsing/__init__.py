"""Declaring commands, and parsing the command line."""
