"""Bare metal, through Ironic's API."""

from roost.agent.drivers.ironic.driver import IronicDriver

__all__ = ["IronicDriver"]
