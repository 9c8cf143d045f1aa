"""The RPC API. Each method is declared once, on its topic's typed client, and the server's endpoint follows from that.

A client takes a bus, such as `OsloBus(url=...)`, and raises only `RoostError`.
"""

from roost.common.clients.agent import AgentClient
from roost.common.clients.base import PAGE, Client, Limit
from roost.common.clients.conductor import ConductorClient
from roost.common.clients.nova import NovaClient
from roost.common.clients.scheduler import SchedulerClient

__all__ = ["PAGE", "AgentClient", "Client", "ConductorClient", "Limit", "NovaClient", "SchedulerClient"]
