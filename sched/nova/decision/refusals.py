"""Words a refusal for Nova's operators, and for its tenants, who may see no host's name."""

from msgspec.structs import replace

from roost.common import wire
from roost.common.errors import NoValidHost
from roost.common.requests import Explanation, Step
from roost.sched.filters import in_service
from roost.sched.nova.decision import filters

NO_HOSTS = "no nova-compute has reported a host"

_CAUSES = {
    **dict.fromkeys(filters.REQUESTED.values(), "no host has the requested name"),
    filters.IGNORED: "there is no other host to go to",
    filters.MAPPED: "the host is mapped to no cell: run nova-manage cell_v2 discover_hosts",
    filters.OWN_CELL: "no such host is in the server's cell",
    filters.CELL_ENABLED: "every host that could take it is in a disabled cell",
    filters.CELL_UP: "every host that could take it is in a cell that does not answer",
    filters.SEGMENT: "no host that could take it is on the segments of its networks",
    in_service.RULE: "every host that could take it is disabled or down",
}
"""The cause to report, by the rule that removed the last host. Rules about room are not listed."""


def explanation_of(refusal: NoValidHost) -> Explanation:
    return wire.parse(refusal.explanation, Explanation, "the explanation")


def progress(why: Explanation) -> tuple[bool, int]:
    """Of the refusals of a request's variants, the one that came furthest says the most."""
    return not why.never_fits, sum(step.left > 0 for step in why.steps)


def cause_of(why: Explanation) -> str | None:
    """None if the cause is a lack of room."""
    losses = _losses(why)
    return _CAUSES.get(losses[-1].rule) if losses and not why.placed else None


def summary(why: Explanation, *, names_hosts: bool) -> str:
    """One line, whose funnel lists only the rules that removed a host."""
    if not why.nodes:
        return NO_HOSTS
    short = replace(why, steps=_losses(why), nearest=why.nearest if names_hosts else ())
    if not (cause := cause_of(why)):
        return short.summary
    return f"{cause} ({short.funnel})" + "".join(f"; {miss.node_name} {miss.reason}" for miss in short.nearest[:1])


def for_tenants(refusal: NoValidHost) -> str:
    """No host, pool or project is named. Nova keeps only 255 characters."""
    text = summary(explanation_of(refusal), names_hosts=False)
    shortages = [f"is short of {amount} {name}" for name, amount in refusal.kwargs.get("shortages", {}).items()]
    return f"{text}; the nearest {' and '.join(shortages)}" if shortages else text


def _losses(why: Explanation) -> tuple[Step, ...]:
    before = [why.nodes, *(step.left for step in why.steps)]
    return tuple(step for step, left in zip(why.steps, before, strict=False) if step.left < left)
