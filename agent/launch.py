"""The entry point of roost-agent."""

from roost.common.daemon import concurrency

YOUNG_OBJECTS = 700
"""kombu leaves cyclic garbage for each message. If that is seldom collected, an agent's memory keeps growing."""


def main() -> None:
    concurrency.choose("threading", YOUNG_OBJECTS)

    from roost.agent.service import OPTIONS, AgentService
    from roost.common.daemon import shell

    shell.run("roost-agent", OPTIONS, AgentService, AgentService.await_first_reports)
