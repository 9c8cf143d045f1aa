"""The colours of the map's squares."""

FULL, HALF, EMPTY = [255, 236, 190], [140, 201, 138], [31, 58, 86]
DISABLED, DOWN, ABSENT, MARKED = [139, 123, 184], [229, 72, 77], [34, 42, 54], [255, 122, 200]
