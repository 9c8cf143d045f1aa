"""How much of a provider one instance may take: what is free, less what the node holds back, or what it has already."""

from collections.abc import Callable, Collection

from roost.common.claims import Allocations, Claim, largest_allocations
from roost.common.hardware.devices import keeps_device
from roost.common.names import DISK_GB, VCPU
from roost.common.shape import Shape
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import Provider
from roost.sched.request import Ask


def kept_by(ask: Ask) -> Allocations:
    """The amounts that the instance can have again without adding anything. A disk that is copied is a new one."""
    kept = largest_allocations(ask.held)
    if ask.request.move and ask.request.move.copy_of:
        for amounts in kept.values():
            amounts.pop(DISK_GB, None)
    return kept


def usable_on(host: HostState, own: Collection[Claim] = ()) -> Callable[[Provider, str], int]:
    """Like `Cache.free`, for the providers that this node can use. `own` are the instance's present claims."""
    withheld, free = host.withheld, host.cache.free
    if withheld is None:
        return free
    kept = largest_allocations(own)

    def usable(provider: Provider, name: str) -> int:
        amount, again = free(provider, name), kept.get(provider.id, {}).get(name, 0)
        if provider.id in withheld.devices:
            return min(amount, again if keeps_device(own, provider) else 0)
        if provider.id == host.id and name == VCPU:
            return min(amount, max(amount - withheld.vcpus, again))
        return amount

    return usable


def why_held_back(host: HostState, shape: Shape) -> str:
    """Worded to follow the node's name; or "" if the node holds back nothing that the shape asks for."""
    causes = withheld.why(shape.totals) if (withheld := host.withheld) else ""
    return f"holds hardware back: {causes}" if causes else ""
