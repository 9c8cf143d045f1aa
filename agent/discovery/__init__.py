"""Discovery of the machine that the agent runs on."""

from roost.agent.discovery.machine import OPTIONS, this_machine

__all__ = ["OPTIONS", "this_machine"]
