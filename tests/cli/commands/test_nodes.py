"""What the `roost node` commands print."""

import re

from tests.conductor.workflows.clouds import SMALL, nodes


def test_the_dry_run_of_a_fence_does_not_call_an_agent_silent_that_it_has_not_asked(local_cloud, cli):
    cloud = local_cloud(nodes(A=8))
    cloud.build("web", SMALL)

    def shown():
        return dict(re.split("  +", line) for line in cli(cloud, "node", "fence", "A", "--dry-run").out.splitlines())

    at_stake = {"node": "A", "instances": "web", "disks that would start afresh": "web"}
    assert shown() == at_stake | {"fenced": "no", "agent answers": "yes"}
    cli(cloud, "node", "fence", "A")
    assert shown() == at_stake | {"fenced": "yes", "agent answers": "not asked"}
