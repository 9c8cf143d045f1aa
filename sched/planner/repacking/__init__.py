"""Plans that make room or empty nodes.

`model` has the fleet as amounts. `patterns` finds what each node could send and take, at given prices, and `choice`
picks among those by column generation. `moves` turns the choice into rehearsed moves. Where amounts are not the whole
story, `room` and `consolidate` go on a node at a time, with the real fitting.
"""
