"""The entry point of roost-agent."""

from roost.common import concurrency


def main() -> None:
    concurrency.choose("threading")

    from roost.agent.service import OPTIONS, AgentService
    from roost.common import daemon

    daemon.run("roost-agent", OPTIONS, AgentService)
