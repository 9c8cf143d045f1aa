"""Fills the columns that nearly every request needs, before a scheduler begins to serve.

Afterwards the first decision would fill them while the whole fleet reports, and take several times as long.
"""

import contextlib

from roost.common.errors import RoostError
from roost.common.names import DISK_GB, MEMORY_MB, VCPU
from roost.common.requests import Request
from roost.sched.decision.policy import Policy
from roost.sched.decision.rank import Decision
from roost.sched.insight.explain import trial_ask
from roost.sched.ledger.cache import Cache


def warm_up(cache: Cache, policy: Policy, now: float) -> None:
    own = policy.without_plugins()
    request = Request((), {VCPU: 1, MEMORY_MB: 1, DISK_GB: 1})
    with contextlib.suppress(RoostError):  # a real request will meet the same error, and report it
        Decision(cache.hosts, own, trial_ask(own, request, now), own.candidates(cache.hosts)).weights()
