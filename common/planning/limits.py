"""The limits and defaults of a plan's settings. `roost --help` shows them, so this module imports nothing."""

MAX_MOVES = 30_000
MAX_COUNT = 1_000_000
"""The most instances that a plan can be asked to make room for."""
TOLERANCE = 10.0
MAX_TOLERANCE = 100
"""In percentage points."""
AT_ONCE = 4
MAX_AT_ONCE = 100
"""How many of a plan's moves are under way at once."""
HOLD_S = 3600.0
MAX_HOLD_S = 30 * 86400
"""How long the room that a plan frees stays held."""
