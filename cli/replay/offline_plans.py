"""Plans from a fleet file and an instance file."""

from collections.abc import Sequence

from roost.agent.fleet_file import read_fleet
from roost.cli.output import Row
from roost.cli.replay.comparison import load_configuration, warn_of_ignored_metadata
from roost.cli.replay.instance_file import read_instances
from roost.cli.replay.snapshot import FleetSnapshot
from roost.common import wire
from roost.common.errors import InvalidInput
from roost.common.names import derive_id, random_id
from roost.common.planning.plans import LoadMeasure, Loss, PlanRequest
from roost.common.planning.problems import PlanningProblem, plan_of, report_of
from roost.common.requests import Request
from roost.conductor.workflows.attempts import request_for


class OfflinePlans:
    """Each method takes and returns what its route does."""

    def __init__(self, fleet: str, instances: str, config_files: Sequence[str]) -> None:
        nodes = read_fleet(fleet)
        self._snapshot = FleetSnapshot(nodes, read_instances(instances), load_configuration(config_files), instances)
        warn_of_ignored_metadata(nodes, self._snapshot.policy)

    def plan_loss(self, body: Row) -> Row:
        solution = self._snapshot.solve(PlanningProblem([], loss=wire.parse(body, Loss, "the loss")))
        return dict(wire.plain(report_of(solution, self._snapshot.names)))

    def create_plan(self, body: Row) -> Row:
        asked = wire.parse(body, PlanRequest, "the plan")
        if asked.by is LoadMeasure.LOAD and all(row.load is None for row in self._snapshot.rows.values()):
            raise InvalidInput("--by load needs a column `load` in the instance file, with each instance's busy CPUs")
        solution = self._snapshot.solve(PlanningProblem([], plan=asked, wanted=self._wanted(asked)))
        return dict(wire.plain(plan_of(random_id(), asked, solution, self._snapshot.names)))

    def _wanted(self, asked: PlanRequest) -> Request | None:
        if (shape := asked.shape) is None:
            return None
        if shape.flavor:
            raise InvalidInput("files have no flavors: give amounts, such as --vcpus 2 --ram 4G")
        groups = (row.traits.group for row in self._snapshot.rows.values() if row.traits.group)
        group = next((each for each in groups if each.name == shape.group), None)
        if shape.group and group is None:
            raise InvalidInput("no row of the instance file is in that group")
        return request_for(shape, group, shape.project or "", "", derive_id("trial"))
