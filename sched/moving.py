"""Room for instances of different shapes that must move as one, such as an affinity group."""

import random

from msgspec.structs import replace

from roost.common.errors import InvalidInput, NoValidHost
from roost.common.moves import Together
from roost.common.requests import Selection
from roost.sched import reserving
from roost.sched.cache import Cache
from roost.sched.policy import Policy

MAX_TRIES = 20


def select_together(
    cache: Cache, policy: Policy, requests: Together, request_id: str, now: float, chance: random.Random
) -> list[Selection]:
    """The first one's node decides for the rest, so if they cannot follow it there, it tries another.

    If this raises, nothing has changed.
    """
    if any(len(request.instances) != 1 for request in requests):
        raise InvalidInput("each of the requests must be for one instance")
    mark, refusals = len(cache.changes), []
    for _ in range(MAX_TRIES):
        chosen: list[Selection] = []
        try:
            for request in requests:
                chosen.append(reserving.select_destinations(cache, policy, request, request_id, now, chance)[0][0])
            return chosen
        except Exception as error:
            cache.roll_back(mark)
            if not isinstance(error, NoValidHost):
                raise
            refusals.append(error)
        if not chosen:
            break
        requests = (replace(requests[0], avoid=(*requests[0].avoid, chosen[0].node)), *requests[1:])
    if len(requests) == 1:
        raise refusals[0]
    raise NoValidHost(f"its group of {len(requests)} moves as one, and {refusals[0].message}", **refusals[0].kwargs)
