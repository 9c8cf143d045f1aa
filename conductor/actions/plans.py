"""Making, showing, applying and cancelling plans. `engine.plan_runner` makes the moves."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.errors import Busy, Conflict
from roost.common.instances import InstanceState, Operation
from roost.common.logs import event
from roost.common.names import derive_id
from roost.common.planning.limits import AT_ONCE, HOLD_S
from roost.common.planning.plans import Loss, LossReport, PlanRequest, PlanState, PlanView
from roost.common.planning.problems import PlanningProblem, RoomToHold, plan_of, report_of
from roost.common.requests import Request
from roost.common.resources import NodeFacts
from roost.conductor.actions.instances import SWAP_ATTEMPTS, Instances
from roost.conductor.actions.node_pages import all_specs
from roost.conductor.actions.nova import NovaQuestions
from roost.conductor.state.instance import Instance
from roost.conductor.state.plans import PlanRecord, PlanStore
from roost.conductor.state.store import InstanceStore
from roost.conductor.workflows.attempts import request_for
from roost.conductor.workflows.cohorts import Cohorts
from roost.conductor.workflows.obstacles import driver_obstacle, migration_of, plan_obstacle

LOG = logging.getLogger("roost.conductor.plans")

_NODES_PER_READ = 20
"""The instances of a large fleet are read a few at a time, so that other requests are served in between."""


class Plans:
    def __init__(
        self,
        plans: PlanStore,
        store: InstanceStore,
        instances: Instances,
        scheduler: SchedulerClient,
        planner: SchedulerClient,
        wake: Callable[[], None],
        nova: NovaQuestions | None = None,
    ) -> None:
        """`planner` waits as long as a plan may take. `wake` tells the runner that a plan has changed."""
        self._plans, self._store, self._instances = plans, store, instances
        self._scheduler, self._planner, self._wake, self._nova = scheduler, planner, wake, nova

    def plan_loss(self, context: Context, loss: Loss) -> LossReport:
        loss.check()
        if self._nova and self._nova.is_meant(context, loss.nova):
            return self._nova.slow.plan_loss_for_nova(context, loss)
        cohorts = Cohorts(self._store.filled)
        for each, facts in self._residents(context, loss.nodes, loss.aggregate):
            if each.state is not InstanceState.DELETING:
                cohorts.add(each, facts, Operation.EVACUATE, driver_obstacle(each, facts, Operation.EVACUATE))
        return report_of(self._planner.solve_problem(context, PlanningProblem(cohorts.all, loss=loss)), cohorts.names)

    def create_plan(self, context: Context, request: PlanRequest) -> PlanView:
        request.check()
        if self._nova and self._nova.is_meant(context, request.nova):
            return self._add(context, self._nova.slow.plan_for_nova(context, self._instances.new_id(), request), None)
        wanted, cohorts = self._wanted(context, request), Cohorts(self._store.filled)
        for each, facts in self._residents(context, (), request.aggregate):
            if not plan_obstacle(each, facts):
                cohorts.add(each, facts, migration_of(each, facts))
        solution = self._planner.solve_problem(context, PlanningProblem(cohorts.all, plan=request, wanted=wanted))
        return self._add(context, plan_of(self._instances.new_id(), request, solution, cohorts.names), solution.hold)

    def get_plans(self, context: Context) -> list[PlanView]:
        return [each.value.view for each in self._plans.all()]

    def get_plan(self, context: Context, plan: str, moves: bool = True) -> PlanView:
        record = self._plans.find(plan).value
        return self._plans.with_moves(record) if moves else record.view

    def apply_plan(self, context: Context, plan: str, at_once: int = AT_ONCE, hold: float = HOLD_S) -> PlanView:
        def apply(record: PlanRecord) -> PlanRecord:
            if record.view.nova:
                raise Conflict(
                    f"Roost does not move Nova's servers: `roost plan show {record.view.id}` has the commands"
                )
            if record.view.state is PlanState.DONE:
                return record
            for other in self._plans.active():
                if other.value.is_running and other.id != record.view.id:
                    raise Conflict(f"the plan {other.id} is being applied: wait for it, or cancel it")
            applying = record.with_view(state=PlanState.APPLYING)
            return replace(applying, at_once=at_once, hold_s=hold, actor=context.user_id or "")

        return self._change(context, plan, apply, "applying a plan")

    def cancel_plan(self, context: Context, plan: str) -> PlanView:
        def cancel(record: PlanRecord) -> PlanRecord:
            self._scheduler.hold_room(context, record.view.id, RoomToHold({}, {}), 0)
            state = PlanState.DONE if record.view.state is PlanState.DONE else PlanState.CANCELLED
            return record.with_view(state=PlanState.CANCELLING if record.is_running else state, held_until=None)

        return self._change(context, plan, cancel, "cancelling a plan")

    def _add(self, context: Context, plan: PlanView, room: RoomToHold | None) -> PlanView:
        plan = replace(plan, created_at=self._store.clock(), user=context.user_id or "")
        self._plans.add(plan, room)
        return plan

    def _change(self, context: Context, plan: str, change: Callable[[PlanRecord], PlanRecord], what: str) -> PlanView:
        for _ in range(SWAP_ATTEMPTS):
            old = self._plans.find(plan)
            if (new := change(old.value)) == old.value:
                return new.view
            if self._plans.swap(old, new):
                event(LOG, what, request=context.request_id, plan=old.id, by=context.user_id)
                self._wake()
                return new.view
        raise Busy("the plan keeps changing; try again")

    def _wanted(self, context: Context, request: PlanRequest) -> Request | None:
        if request.shape is None:
            return None
        context = context.acting_in(request.shape.project)
        placing, group = self._instances.resolve(context, request.shape)
        return request_for(placing, group, context.project, context.user_id or "", derive_id("trial"))

    def _residents(
        self, context: Context, names: Sequence[str], aggregate: str | None
    ) -> Iterator[tuple[Instance, NodeFacts]]:
        """The outline of each instance that lives on these nodes, or else on any."""
        wanted = {self._scheduler.get_node(context, name).name for name in names}
        wanted |= set(self._scheduler.get_aggregate(context, aggregate).nodes if aggregate else ())
        specs = all_specs(context, self._scheduler)
        chosen = (spec for spec in specs if spec.name in wanted or not (names or aggregate))
        while facts := {spec.id: spec.facts for spec in itertools.islice(chosen, _NODES_PER_READ)}:
            homes = ((each, each.home.node) for each in self._store.on_nodes(list(facts)) if each.home)
            yield from ((each, facts[node]) for each, node in homes if node in facts)
            time.sleep(0)
