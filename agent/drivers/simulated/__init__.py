"""Simulated guests, for tests, demos and large fleets."""

from roost.agent.drivers.simulated.driver import SimulatedDriver

__all__ = ["SimulatedDriver"]
