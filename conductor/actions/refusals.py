"""The schedulers' latest refusals, with the names of the instances, which schedulers do not know."""

import contextlib

from msgspec.structs import replace

from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.errors import Unavailable
from roost.common.requests import KEPT_REFUSALS, SHOWN_REFUSALS, Refusal
from roost.conductor.actions.nova import NovaQuestions
from roost.conductor.state.events import History


def find_refusals(
    context: Context, search: str, scheduler: SchedulerClient, history: History, nova: NovaQuestions
) -> list[Refusal]:
    """The newest of those that have `search` in a name or an id, in any letter case."""
    refusals = scheduler.get_refusals(context, KEPT_REFUSALS if search else SHOWN_REFUSALS)
    instances = sorted({each.instance for each in refusals if each.instance and not each.name})
    names = history.names_of(instances)
    if (unknown := [key for key in instances if key not in names]) and scheduler.get_nova_role(context).serves_nova:
        with contextlib.suppress(Unavailable):
            names |= nova.quick.get_nova_server_names(context, unknown)
    named = (replace(each, name=each.name or names.get(each.instance, "")) for each in refusals)
    return [each for each in named if _matches(each, search.casefold())][:SHOWN_REFUSALS]


def _matches(refusal: Refusal, search: str) -> bool:
    texts = refusal.name, refusal.instance, refusal.user, refusal.project, refusal.flavor, refusal.request_id
    return any(search in text.casefold() for text in texts) or _names_a_later_member(refusal, search)


def _names_a_later_member(refusal: Refusal, search: str) -> bool:
    """The instances of a build are NAME-1, NAME-2 and so on, and a refusal names one of them."""
    (base, _, _), (wanted, _, number) = refusal.name.casefold().rpartition("-"), search.rpartition("-")
    is_batch = refusal.count > 1 and bool(base) and base.endswith(wanted)
    return is_batch and bool(wanted) and number.isdecimal() and 1 <= int(number) <= refusal.count
