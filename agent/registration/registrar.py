"""Gets an epoch from the ledger for each node that an agent is to serve."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

from roost.agent.registration.standby import Standby
from roost.common.chunks import chunks
from roost.common.clients import SchedulerClient
from roost.common.context import Context, new_request_id
from roost.common.logs import event
from roost.common.reports import Applicant, Grant, Registration
from roost.common.resources import NodeSpec, Seeds

LOG = logging.getLogger(__name__)

NODES_PER_CALL = 500
_MAX_NAMES_LOGGED = 20

Granted = Iterator[tuple[NodeSpec, Grant]]
"""Each grant is yielded at once, so that none is lost if a later call fails."""


class Registrar:
    def __init__(self, agent: str, scheduler: SchedulerClient, clock: Callable[[], float]) -> None:
        self._agent = agent
        self._scheduler = scheduler
        self._standby = Standby(agent, scheduler, clock)
        self._seeded = Seeds()
        self._released: dict[str, int] = {}
        self._refusals: dict[str, str] = {}

    def seed(self, seeds: Seeds, interval_s: float) -> None:
        if seeds != self._seeded:
            self._call(Registration(self._agent, interval_s, (), seeds))
            self._seeded = seeds

    def take(self, specs: Sequence[NodeSpec], epochs: Mapping[str, int], interval_s: float) -> Granted:
        """Register nodes that only this agent lists. The first try may only return the current epoch to retry with."""
        return self._register(specs, epochs, interval_s, tries=2)

    def register_shared(
        self, served: Mapping[str, int], others: Sequence[NodeSpec], interval_s: float
    ) -> tuple[list[str], Granted]:
        """Register nodes that other agents list too. Returns the nodes lost to another agent, and the grants."""
        lost, vacant = self._standby.review(served, [spec.id for spec in others], interval_s)
        # A second try would take a node from the standby that has just won it.
        return lost, self._register([spec for spec in others if spec.id in vacant], vacant, interval_s, tries=1)

    def release(self, epochs: Mapping[str, int]) -> None:
        """Release nodes that the driver no longer lists. The scheduler ignores any that another agent has taken."""
        due = [(key, epoch) for key, epoch in epochs.items() if self._released.get(key) != epoch]
        for some in map(dict, chunks(due, NODES_PER_CALL)):
            names = self._scheduler.release_nodes(Context(new_request_id()), some)
            self._released |= some
            if names:
                event(
                    LOG,
                    "the driver no longer lists some nodes, so they get no new work and take no orders",
                    logging.WARNING,
                    count=len(names),
                    nodes=", ".join(sorted(names)[:_MAX_NAMES_LOGGED]),
                    advice="list them again, or end them with `roost node fence` and `roost node remove`",
                )

    def _register(self, specs: Sequence[NodeSpec], epochs: Mapping[str, int], interval_s: float, tries: int) -> Granted:
        for some in chunks(specs, NODES_PER_CALL):
            waiting = {spec.id: (spec, epochs.get(spec.id, 0)) for spec in some}
            for _ in range(tries):
                applicants = tuple(Applicant(s.id, s.name, after, s.aggregates) for s, after in waiting.values())
                for grant in self._call(Registration(self._agent, interval_s, applicants)) if applicants else ():
                    spec, _after = waiting.pop(grant.node)
                    if grant.granted:
                        self._refusals.pop(spec.id, None)
                        yield spec, grant
                    elif grant.refusal:
                        self._refused(spec, grant.refusal)
                    else:
                        waiting[spec.id] = spec, grant.epoch

    def _refused(self, spec: NodeSpec, refusal: str) -> None:
        if self._refusals.get(spec.id) != refusal:
            event(LOG, "cannot register", logging.ERROR, node=spec.name, cause=refusal)
        self._refusals[spec.id] = refusal

    def _call(self, registration: Registration) -> list[Grant]:
        return self._scheduler.register_nodes(Context(new_request_id()), registration)
