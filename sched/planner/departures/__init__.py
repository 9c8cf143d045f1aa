"""Room for all the instances that leave some nodes, in a drain, an evacuation or a loss that is only supposed."""
