"""The conductor's health and metrics."""

import collections
from collections.abc import Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge

from roost.common.bus import Bus
from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.db.engine import Database
from roost.common.http.health import Application, monitored
from roost.common.planning.recovery import RecoveryState
from roost.conductor.core import Conductor
from roost.conductor.engine.lanes import Engine
from roost.conductor.state.events import Event

PROBE_S = 3.0


def with_monitoring(app: Application, database: Database, via: Bus, engine: Engine, core: Conductor) -> Application:
    registry = CollectorRegistry()
    events = Counter("roost_instance_events", "Changes of instances, by what they became.", ["what"], registry=registry)
    working = Gauge("roost_instances_in_hand", "Instances whose workflows this conductor drives.", registry=registry)
    working.set_function(lambda: engine.in_progress)
    recoveries = Gauge("roost_recoveries", "Nodes by the state of their last recovery.", ["state"], registry=registry)
    for state in RecoveryState:
        recoveries.labels(state).set_function(partial(_count_recoveries, core, state))

    def count(some: Sequence[Event]) -> None:
        for what, number in collections.Counter(event.what for event in some).items():
            events.labels(what).inc(number)

    def check_database() -> None:
        database.check()
        database.check_writes()

    core.history.listeners.append(count)
    scheduler = SchedulerClient(via, PROBE_S)
    checks = {
        "database": check_database,
        "broker": via.check,
        "scheduler": lambda: scheduler.locate_nodes(Context(), []),
    }
    return monitored(app, registry, checks)


def _count_recoveries(core: Conductor, state: RecoveryState) -> int:
    return core.recoverer.states.count(state)
