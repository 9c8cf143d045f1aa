"""The handlers of the methods that `NovaClient` declares."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from roost.common import config
from roost.common.config.ini import ConfigFile
from roost.common.context import Context, Role
from roost.common.errors import InvalidInput, Unavailable
from roost.common.insight import Forecast, Headroom
from roost.common.instances import AuditResult, ProjectPlacing
from roost.common.logs import event
from roost.common.nova import NovaFlavorView, NovaServerView
from roost.common.planning.plans import Loss, LossReport, PlanRequest, PlanView
from roost.common.requests import MAX_INSTANCES
from roost.sched.decision.policy import Policy
from roost.sched.ledger.cache import Cache
from roost.sched.loop.scheduler import Scheduler
from roost.sched.nova.db.catalog import read_flavors
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.state import NovaState
from roost.sched.nova.decision.calls import RequestReader
from roost.sched.nova.decision.extra_specs import why_ignored
from roost.sched.nova.decision.translation import NovaRequest, amounts_of
from roost.sched.nova.decision.variants import NovaPolicy
from roost.sched.nova.insight import listing, plans, server_questions
from roost.sched.nova.insight.audit import audit
from roost.sched.nova.insight.explain import NovaCount, as_batch, explain_call, without_host_names
from roost.sched.nova.insight.moves import devices_of
from roost.sched.nova.insight.shape_questions import request_for
from roost.sched.nova.settings import nova_conf_of

LOG = logging.getLogger(__name__)

T = TypeVar("T")
_Work = Callable[[NovaConnections, Cache, float], T]


class ServedNova(NamedTuple):
    state: NovaState
    reader: RequestReader


class NovaMethods:
    def __init__(self, scheduler: Scheduler, served: Callable[[], ServedNova] | None) -> None:
        self._scheduler, self._served = scheduler, served

    def explain_for_nova(self, context: Context, placing: ProjectPlacing, node: str | None, top: int) -> Forecast:
        answer = self._explain(context, self._request(context, placing), node, top)
        if placing.image and not placing.image_properties:
            answer.ignored.append("the image's properties are not read from Glance: give them with --image-property")
        return _for_caller(context, answer)

    def explain_nova_server(
        self, context: Context, server: str, flavor: str | None, node: str | None, top: int
    ) -> Forecast:
        with _without_causes(context), self._connect() as nova:
            found = server_questions.find_server(nova, context, server)
            devices = self._scheduler.loop.read(context, lambda cache: devices_of(cache, found))
            call, facts = server_questions.question_of(nova, self._nova.reader, context, found, flavor, devices)
        count = min(call.spec.num_instances, MAX_INSTANCES) if facts.question == "boot" else 1
        return _for_caller(context, replace(self._explain(context, call, node, top, count), server=facts))

    def count_for_nova(self, context: Context, placing: ProjectPlacing) -> Headroom:
        count = NovaCount(self._rules, self._request(context, placing), time.time())
        self._scheduler.count(context, count.count)
        return self._scheduler.loop.read(context, lambda cache: count.result())

    def plan_loss_for_nova(self, context: Context, loss: Loss) -> LossReport:
        loss.check()
        return self._on_a_copy(context, functools.partial(plans.plan_loss, loss))

    def plan_for_nova(self, context: Context, plan: str, request: PlanRequest) -> PlanView:
        request.check()
        return self._on_a_copy(context, functools.partial(plans.make_plan, plan, request, context))

    def audit_nova(self, context: Context) -> AuditResult:
        return self._on_a_copy(context, audit)

    def get_nova_servers(self, context: Context, marker: str, limit: int, deleted: bool) -> list[NovaServerView]:
        with self._connect() as nova:
            servers = listing.page_of_servers(nova, marker, limit, deleted=deleted)
        pools = self._scheduler.loop.read(context, lambda cache: [listing.pool_of(cache, each.id) for each in servers])
        policy = self._nova.reader.policy
        return [replace(listing.view_of(each, policy), pool=pool) for each, pool in zip(servers, pools, strict=True)]

    def get_nova_server_names(self, context: Context, servers: Sequence[str]) -> dict[str, str]:
        with self._connect() as nova:
            return listing.names_of(nova, servers)

    def get_nova_flavors(self, context: Context) -> list[NovaFlavorView]:
        with self._connect() as nova, nova.api() as connection:
            return [NovaFlavorView(each.name, amounts_of(each)) for each in read_flavors(connection)]

    @property
    def _nova(self) -> ServedNova:
        if self._served is None:
            raise InvalidInput("the scheduler serves no Nova: its [nova] config_file is not set")
        return self._served()

    @property
    def _rules(self) -> NovaPolicy:
        return NovaPolicy(self._nova.reader.policy, self._nova.state)

    def _connect(self) -> NovaConnections:
        return NovaConnections(self._nova.state.conf)

    def _request(self, context: Context, placing: ProjectPlacing) -> NovaRequest:
        with _without_causes(context), self._connect() as nova:
            return request_for(nova, self._nova.reader, context, placing)

    def _explain(self, context: Context, call: NovaRequest, node: str | None, top: int, count: int = 1) -> Forecast:
        if node:
            context.require(Role.AUDITOR)
        rules = self._rules

        def explain(cache: Cache) -> Forecast:
            now = time.time()
            return as_batch(explain_call(cache, rules, call, now, top, node), cache, rules, call, count, now)

        answer = self._scheduler.loop.read(context, explain, resumable=True)
        notes = [f"Roost, like Nova, passes over the {each}" for each in why_ignored(call.spec.flavor.extra_specs)]
        return replace(answer, ignored=[*answer.ignored, *notes])

    def _on_a_copy(self, context: Context, work: _Work[T]) -> T:
        conf = self._nova.state.conf
        connected = functools.partial(_connected, config.files_of(conf), conf.scheduler.strategy, work)
        return self._scheduler.copies.run(context, self._scheduler.policy, connected)


@contextlib.contextmanager
def _without_causes(context: Context) -> Iterator[None]:
    """The cause of a failure may name a database's host and user, so a tenant gets none."""
    try:
        yield
    except Unavailable as error:
        if context.has(Role.AUDITOR):
            raise
        event(LOG, "cannot answer for Nova", logging.WARNING, request=context.request_id, cause=error.message)
        raise Unavailable(f"Nova cannot be read now; the scheduler's log has more under {context.request_id}") from None


def _for_caller(context: Context, answer: Forecast) -> Forecast:
    return answer if context.has(Role.AUDITOR) else without_host_names(answer)


def _connected(files: list[ConfigFile], strategy: str, work: _Work[T], copy: Cache, _: Policy, now: float) -> T:
    with NovaConnections(nova_conf_of(files, strategy)) as nova:
        return work(nova, copy, now)
