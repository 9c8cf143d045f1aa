"""Opens a case for each node that is down, and takes each case a step at a time. One conductor has each step."""

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from roost.common.chunks import chunks
from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.db.engine import Database
from roost.common.errors import Busy, Conflict, RoostError, Unavailable
from roost.common.logs import event
from roost.common.planning.recovery import (
    RECOVERY_USER,
    PowerStatus,
    RecoveryState,
    RecoveryView,
    SilentNode,
    SilentNodes,
)
from roost.common.views import NodeState
from roost.conductor.recovery.brake import Brake, Calm
from roost.conductor.recovery.cases import FENCED, RecoveryCase, RecoveryCases
from roost.conductor.recovery.fence_agents import FenceAgents
from roost.conductor.recovery.settings import RecoverySettings
from roost.conductor.recovery.steps import RecoverySteps, Verdict
from roost.conductor.state.documents import Documents

LOG = logging.getLogger("roost.conductor.recovery")

FIRST_RETRY_S = 5.0
LONGEST_RETRY_S = 60.0
EVACUATION_LEASE_S = 60.0
MAX_LINES = 20
SWAP_ATTEMPTS = 20
_KEY = "all"
_LEVELS = {
    RecoveryState.FENCE_FAILED: logging.ERROR,
    RecoveryState.STRANDED: logging.ERROR,
    RecoveryState.DONE: logging.INFO,
}


class Recoverer:
    """`start` runs a step on a thread of its own, since a fence device may take a minute to fail."""

    def __init__(
        self,
        database: Database,
        scheduler: SchedulerClient,
        steps: RecoverySteps,
        calm: Calm,
        settings: RecoverySettings,
        power: FenceAgents,
        *,
        start: Callable[[Callable[[], None]], object],
        clock: Callable[[], float],
        new_id: Callable[[], str],
    ) -> None:
        self._documents = Documents(database, "recovery", RecoveryCases)
        self._scheduler, self._steps, self._calm = scheduler, steps, calm
        self.settings, self.power = settings, power
        """These two are replaced by a reload."""
        self._start, self._clock, self._new_id = start, clock, new_id
        self.states: list[RecoveryState] = []
        """Those of the cases, at the last look."""

    def get_recoveries(self, context: Context) -> list[RecoveryView]:
        return sorted((case.view for case in self._read().by_node.values()), key=lambda view: -view.began_at)

    def get_power_status(self, context: Context, node: str) -> PowerStatus:
        name, power = self._scheduler.get_node(context, node).name, self.power
        self._require_device(name)
        return PowerStatus(name, Path(power.devices[name].agent).name, power.is_on(name))

    def recover_node(self, context: Context, node: str) -> RecoveryView:
        found = self._scheduler.get_node(context, node)
        self._require_device(found.name)
        if not any(each.id == found.id and each.is_down for each in self._scheduler.get_silent_nodes(context).nodes):
            advice = (
                "evacuate it" if found.state is NodeState.FENCED else "only a node that has fallen silent is recovered"
            )
            raise Conflict(f"{found.name} {found.reason or 'is up'}: {advice}")

        def order(cases: RecoveryCases) -> RecoveryCases:
            case = cases.open_case(found.id) or self._new_case(found.id, found.name)
            if not case.worker:
                case = replace(case.in_state(RecoveryState.POWERING_OFF, "", self._clock()), due_at=0, tries=0)
            return cases.with_cases(replace(case, ordered_by=context.user_id or ""))

        return self._change(order).by_node[found.id].view

    def look(self, within_s: float = 0) -> float:
        if not self.power.devices:
            return within_s
        try:
            silent, steps = self._scheduler.get_silent_nodes(Context()), list[Callable[[], None]]()
            cases = self._change(functools.partial(self._reviewed, silent, steps))
        except Unavailable:
            self._calm.interrupt()
            raise
        self.states = [case.view.state for case in cases.by_node.values()]
        for step in steps:
            self._start(step)
        return within_s

    def _reviewed(self, silent: SilentNodes, steps: list[Callable[[], None]], cases: RecoveryCases) -> RecoveryCases:
        """`steps` becomes those that this conductor may take once the result is stored."""
        steps.clear()
        now, settings = self._clock(), self.settings
        brake = Brake(silent, cases, settings, now, self._calm.seconds())
        down = {node.id: node for node in reversed(silent.nodes) if node.is_down}
        opened = [key for key in down if settings.enabled and not cases.open_case(key)]
        cases = brake.cases.with_cases(*(self._new_case(key, down[key].name) for key in opened))
        due = [case for key in cases.by_node if (case := cases.open_case(key)) and case.is_due(now)]
        unheard = [case.view.node_id for case in due if case.view.node_id not in down]
        places = {k: v for some in chunks(unheard) for k, v in self._scheduler.locate_nodes(Context(), some).items()}
        changed = []
        for case in due:
            key, state = case.view.node_id, case.view.state
            is_fenced = key in places and places[key].fenced
            if key not in down and (state in FENCED or (is_fenced and case.is_fencing)):
                case = replace(case, due_at=now + EVACUATION_LEASE_S, worker=self._new_id())
                steps.append(functools.partial(self._evacuate, case))
            elif key not in down:
                why = "someone else has fenced it" if is_fenced else "it is back" if key in places else "it was removed"
                case = replace(case.in_state(RecoveryState.CALLED_OFF, why, now), worker="")
            elif why_held := self._why_held(case, down[key], brake):
                case = replace(case.in_state(RecoveryState.HELD, why_held, now), worker="")
            else:
                brake.count(case)
                case = replace(case, silent_at=now - down[key].silent_s)
                if state is not RecoveryState.FENCE_FAILED:  # which stays, so that an alert on it does
                    case = case.in_state(RecoveryState.POWERING_OFF, "", now)
                case = replace(
                    case, due_at=now + 4 * settings.fence_timeout + EVACUATION_LEASE_S, worker=self._new_id()
                )
                steps.append(functools.partial(self._fence, case, down[key]))
            changed.append(case)
        return cases.with_cases(*changed)

    def _why_held(self, case: RecoveryCase, node: SilentNode, brake: Brake) -> str | None:
        if node.name not in self.power.devices:
            return "it has no fence device"
        if case.ordered_by is not None:
            return None
        if not self.settings.enabled:
            return "recovery is not enabled"
        if node.disabled:
            return "it is disabled"
        if why := brake.why_together(node):
            return why
        if not self._steps.is_worthwhile(node, local_disks=self.settings.local_disks):
            return "none of its instances would be rebuilt"
        return brake.why_not_now(case)

    def _fence(self, case: RecoveryCase, node: SilentNode) -> None:
        def is_allowed() -> bool:
            return self.settings.enabled or case.ordered_by is not None

        fence = functools.partial(self._steps.fence, node=node, power=self.power, is_allowed=is_allowed)
        self._take_step(case, fence, RecoveryState.POWERING_OFF)

    def _evacuate(self, case: RecoveryCase) -> None:
        options = {"local_disks": self.settings.local_disks, "is_retry": case.view.state in FENCED and case.tries > 0}
        self._take_step(
            case, lambda context: self._steps.evacuate(context, case.view.node_id, **options), case.view.state
        )

    def _take_step(self, case: RecoveryCase, step: Callable[[Context], Verdict], if_cut_short: RecoveryState) -> None:
        """If nothing is stored, the step is taken again when its lease has run out."""
        key = case.view.node_id
        try:
            verdict = step(Context(f"req-{case.worker}", user_id=case.ordered_by or RECOVERY_USER))
        except RoostError as error:
            verdict = Verdict(if_cut_short, error.message)

        def ended(cases: RecoveryCases) -> RecoveryCases:
            stored, now = cases.by_node.get(key), self._clock()
            if stored is None or stored.worker != case.worker:
                return cases
            tries = 0 if verdict.state in FENCED and case.view.state not in FENCED else stored.tries + 1
            pause_s = min(FIRST_RETRY_S * 2 ** min(tries - 1, 10), LONGEST_RETRY_S) if tries else 0
            stored = replace(stored.in_state(*verdict, now), worker="", tries=tries, due_at=now + pause_s)
            if stored.is_counted or verdict.state is RecoveryState.HELD:
                return cases.with_cases(stored)
            return cases.with_power_off(now).with_cases(replace(stored, is_counted=True))

        with contextlib.suppress(Unavailable):
            self._change(ended)

    def _new_case(self, key: str, name: str) -> RecoveryCase:
        return RecoveryCase(RecoveryView(name, key, RecoveryState.HELD, "", self._clock(), self._clock()))

    def _require_device(self, name: str) -> None:
        if name not in self.power.devices:
            raise Conflict(f"{name} has no fence device: add it to the conductors' [recovery] fence_devices")

    def _read(self) -> RecoveryCases:
        return stored.value if (stored := self._documents.get(_KEY)) else RecoveryCases()

    def _change(self, change: Callable[[RecoveryCases], RecoveryCases]) -> RecoveryCases:
        for _ in range(SWAP_ATTEMPTS):
            stored = self._documents.get(_KEY)
            old = stored.value if stored else RecoveryCases()
            if (new := change(old)) == old:
                return old
            if self._documents.swap(stored, new) if stored else self._documents.add({_KEY: new}):
                views = (case.view for case in new.by_node.values())
                _log(
                    [
                        each
                        for each in views
                        if each.node_id not in old.by_node or old.by_node[each.node_id].view != each
                    ]
                )
                return new
        raise Busy("the recoveries keep changing; try again")


def _log(changed: Sequence[RecoveryView]) -> None:
    """Nodes that change alike share a line."""
    alike: dict[tuple[RecoveryState, str], list[str]] = {}
    for view in changed:
        alike.setdefault((view.state, view.reason), []).append(view.node)
    for (state, reason), names in alike.items():
        fields = {"node": ",".join(names[:MAX_LINES]), "count": len(names) if names[1:] else None}
        event(LOG, f"recovery {state}", _LEVELS.get(state, logging.WARNING), **fields, reason=reason)
