"""What an agent adds to its driver's nodes: provider.yaml, and the agent's half of resource plug-ins."""

from roost.agent.resources.base import ResourcePlugin

__all__ = ["ResourcePlugin"]
