"""Changes to the fleet: providers, nodes, aggregates, pools and server groups."""
