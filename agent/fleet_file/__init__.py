"""Fleet files: simulated nodes, and the pools and aggregates that they seed."""

from roost.agent.fleet_file.reading import Fleet, parse_fleet, read_fleet

__all__ = ["Fleet", "parse_fleet", "read_fleet"]
