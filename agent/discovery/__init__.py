"""Discovery of the machine that the agent runs on."""

from roost.agent.discovery.disks import disk_folder
from roost.agent.discovery.machine import OPTIONS, check_options, this_machine

__all__ = ["OPTIONS", "check_options", "disk_folder", "this_machine"]
