"""Seeds with plans and recovery. Machines are cut off while their guests run, and fence devices fail."""

from contextlib import suppress

from roost.common.context import Context
from roost.common.errors import Conflict, Unavailable
from roost.common.instances import ProjectPlacing
from roost.common.planning.plans import Goal, MoveProgress, NodeChoice, PlanRequest, PlanState
from roost.common.planning.recovery import RecoveryState
from roost.conductor.recovery.settings import RecoverySettings
from tests.simulation import fleet
from tests.simulation.chance import Crash
from tests.simulation.control import DOWN_S
from tests.simulation.machines import REPORT_S

FAULTS = {"machine cut off": 0.03, "fence failed": 0.4, "fence failed late": 0.2}
OUTCOMES = (
    *("node powered off while it ran", "guest restarted", "nodes drained together"),
    *(f"recovery {state}" for state in RecoveryState),
    *(f"planned move {state}" for state in (MoveProgress.DONE, MoveProgress.SKIPPED, MoveProgress.FAILED)),
    *(f"plan {state}" for state in (PlanState.DONE, PlanState.CANCELLED)),
)


class Planning:
    """It is also the fence devices, which tell the truth."""

    def __init__(self, world):
        self._world, self._chance = world, world.chance
        self.devices = {node: name for name, nodes in fleet.MACHINES.items() for node in nodes}
        local_disks = self._chance.random() < 0.5
        self._settings = RecoverySettings(True, True, local_disks, 3, 60, 100, settle_time=1, fence_timeout=1)

    def equip(self, conductor):
        conductor.add_planning(self._world.storage.database, self._settings, self)

    def power_off(self, node):
        machine = self._world.machines[self.devices[node]]
        self._world.meanwhile()
        if self._chance.strikes("fence failed", node):
            raise Conflict("the device does not answer")
        if any(each.running and each.claim.node in machine.driver.node_ids for each in self._guests):
            self._chance.note("node powered off while it ran", node)
        machine.lose_power()
        self._world.meanwhile()
        if self._chance.strikes("fence failed late", node):
            raise Conflict("the device has not said that it is off")

    def misfortune(self, machine):
        chance, is_in_use = self._chance, any(each.claim.node in machine.driver.node_ids for each in self._guests)
        if machine.is_cut_off and chance.random() < 0.03:
            chance.say("reconnect", machine.name)
            machine.is_cut_off = False
        elif not machine.is_cut_off and is_in_use and chance.strikes("machine cut off", machine.name):
            machine.is_cut_off = True

    def act(self, conductor):
        chance, draw = self._chance, self._chance.random()
        if draw < 0.3:
            conductor.recoverer.look()
        elif draw < 0.4:
            conductor.watcher.look()
        elif draw < 0.5:
            self._wait_until_silent_nodes_are_down()
        elif draw < 0.85:
            conductor.plan_runner.look()
        elif draw < 0.98:
            self._plan(conductor)
        else:
            chance.note("nodes drained together")
            conductor.nodes.drain_nodes(self._context(), NodeChoice(tuple(chance.sample(sorted(self.devices), 2))))
        self._note(conductor)

    def settle(self, conductor):
        conductor.plan_runner.look()
        conductor.recoverer.look()
        self._note(conductor)

    def unsettled(self):
        for plan in self._world.conductors["c1"].plans.get_plans(Context()):
            if plan.state in (PlanState.APPLYING, PlanState.CANCELLING):
                return f"the plan {plan.id} is still {plan.state}"
        return None

    @property
    def _guests(self):
        return self._world.hardware.guests.values()

    def _context(self):
        return Context(f"req-{self._chance.new_id()}")

    def _note(self, conductor):
        seen = self._chance.seen
        for plan in conductor.plans.get_plans(Context()):
            seen.update([f"plan {plan.state}", *(f"planned move {state}" for state in plan.progress)])
        seen.update(f"recovery {each.state}" for each in conductor.recoverer.get_recoveries(Context()))

    def _plan(self, conductor):
        chance, plans, context = self._chance, conductor.plans, self._context()
        for running in (each for each in plans.get_plans(context) if each.state is PlanState.APPLYING):
            return plans.cancel_plan(context, running.id) if chance.random() < 0.2 else None
        goal = chance.choice(list(Goal))
        shape = ProjectPlacing(resources={"VCPU": 4, "MEMORY_MB": 512}) if goal is Goal.ROOM else None
        plan = plans.create_plan(context, PlanRequest(goal, shape=shape))
        if plan.moves:
            plans.apply_plan(context, plan.id, chance.randint(1, 3), hold=5)
            for _ in range(chance.randrange(3)):
                conductor.plan_runner.look()
        return None

    def _wait_until_silent_nodes_are_down(self):
        machines = self._world.machines.values()
        for _ in range(int(DOWN_S / REPORT_S) + 1) if any(each.off or each.is_cut_off for each in machines) else ():
            self._world.pass_time(REPORT_S)
            for machine in machines:
                with suppress(Unavailable, Crash):
                    machine.report()
            for scheduler in self._world.schedulers.values():
                scheduler.turn()
