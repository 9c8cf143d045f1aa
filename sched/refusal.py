"""Explains a decision that found no node: how many each rule left, and which came nearest."""

import numpy as np

from roost.common.requests import Explanation, Miss, Step
from roost.sched.decision import Decision
from roost.sched.hosts import HostState

NEAREST = 3
_FAR = 2.0
"""The distance of a node that fails a rule with no measure of its own."""


def explain(decision: Decision, placed: int = 0) -> Explanation:
    alive, ever = decision.among.copy(), decision.among.copy()
    distance = np.where(decision.among, 0.0, np.inf)
    steps = []
    for rule in decision.rules:
        alive &= rule.passes
        ever &= rule.ever() if rule.ever else rule.passes
        distance += ~rule.passes * (rule.shortfall() if rule.shortfall else _FAR)
        steps.append(Step(rule.name, int(np.count_nonzero(alive))))
    if decision.unfit:
        steps.append(Step("fit", len(decision.rows) - len(decision.unfit)))
    nodes = int(np.count_nonzero(decision.among))
    nearest = []
    for _ in range(min(NEAREST, nodes)):
        host = decision.hosts.at(distance.argmin())
        nearest.append(Miss(host.id, host.name, why_not(decision, host)))
        distance[host.row] = np.inf
    return Explanation(nodes, tuple(steps), tuple(nearest), never_fits=not ever.any(), placed=placed)


def why_not(decision: Decision, host: HostState) -> str:
    reasons = [rule.why(host) for rule in decision.rules if not rule.passes[host.row]]
    return " and ".join(reasons) or decision.unfit.get(host.row, "")
