"""Tries Roost on a Nova that still runs nova-scheduler and Placement: `roost nova replay` and `roost nova shadow`.

Both decide on a private `mirror` of Nova's databases and of Placement, and write to neither.
"""
