"""The ResourceTracker, its journal, and the agent's own check of each new claim."""
