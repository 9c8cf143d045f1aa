"""Plans for the whole fleet, rolling maintenance and recovery."""
