"""Workflows: for each state of an instance, what to do next. They do no I/O."""
