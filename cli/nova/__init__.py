"""Runs the trials of `sched/nova/trial/`, and prints what they find."""
