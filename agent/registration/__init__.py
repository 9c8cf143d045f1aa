"""Registering nodes with the scheduler, and standing by for other agents."""
