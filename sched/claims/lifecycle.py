"""A claim's life cycle in the ledger. No other module stores or removes a claim.

`TRANSITIONS` has a row for each event, from the claim's state before it to its state after. A claim that the ledger
lacks is GONE. An event that can create a claim goes through `admit`, and any other through `advance`.

The agent's journal owns what is claimed, so its report holds from any state: the ledger may have missed a cast, let
the reservation lapse, or been restored from a backup. `reports` decides whether a report is new enough to count.
"""

from collections.abc import Sequence
from enum import Enum, auto

from msgspec.structs import replace

from roost.common.claims import Allocations, ClaimState
from roost.common.errors import Conflict
from roost.sched.claims import quotas
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import ClaimRecord

RESERVED, CLAIMED, DROPPING, GONE = ClaimState.RESERVED, ClaimState.CLAIMED, ClaimState.DROPPING, ClaimState.GONE


class ClaimEvent(Enum):
    RESERVE = auto()  # select_destinations
    RESERVE_TO_MOVE = auto()  # ...for a migration or an evacuation, which no quota refuses
    WITHDRAW = auto()  # the rest of a batch that is reserved in pieces is refused
    REPORT_CLAIMED = auto()  # a cast or a snapshot from the agent
    REPORT_DROPPING = auto()
    REPORT_GONE = auto()  # usage_drop
    OMITTED = auto()  # a snapshot lacks the claim
    OMITTED_LATE = auto()  # ...and is past the reservation's deadline, or of a later epoch
    ALLOCATE = auto()  # a Resource View client writes a consumer's allocations
    DEALLOCATE = auto()
    NOVA_RESERVE = auto()  # Nova's select_destinations, also for a server that is being evacuated
    NOVA_CONFIRM = auto()  # Nova's database shows the server on its host
    AMEND = auto()  # an edit that takes no more room, as when a resource class is renamed
    REMOVE_NODE = auto()


TRANSITIONS: dict[ClaimEvent, dict[ClaimState, ClaimState]] = {
    # Claims on an agent's nodes
    ClaimEvent.RESERVE:         {GONE: RESERVED},
    ClaimEvent.RESERVE_TO_MOVE: {GONE: RESERVED},
    ClaimEvent.WITHDRAW:        {                RESERVED: GONE},
    ClaimEvent.REPORT_CLAIMED:  {GONE: CLAIMED,  RESERVED: CLAIMED,  CLAIMED: CLAIMED,  DROPPING: CLAIMED},
    ClaimEvent.REPORT_DROPPING: {GONE: DROPPING, RESERVED: DROPPING, CLAIMED: DROPPING, DROPPING: DROPPING},
    ClaimEvent.REPORT_GONE:     {                RESERVED: GONE,     CLAIMED: GONE,     DROPPING: GONE},
    ClaimEvent.OMITTED:         {                RESERVED: RESERVED, CLAIMED: GONE,     DROPPING: GONE},
    ClaimEvent.OMITTED_LATE:    {                RESERVED: GONE,     CLAIMED: GONE,     DROPPING: GONE},
    # Allocations of Nova and other Resource View clients, which have no agent and never lapse
    ClaimEvent.ALLOCATE:        {GONE: CLAIMED,  RESERVED: RESERVED, CLAIMED: CLAIMED},
    ClaimEvent.DEALLOCATE:      {                RESERVED: GONE,     CLAIMED: GONE},
    ClaimEvent.NOVA_RESERVE:    {GONE: RESERVED, RESERVED: RESERVED, CLAIMED: RESERVED},
    ClaimEvent.NOVA_CONFIRM:    {                RESERVED: CLAIMED},
    ClaimEvent.AMEND:           {                RESERVED: RESERVED, CLAIMED: CLAIMED},
    # Both
    ClaimEvent.REMOVE_NODE:     {                RESERVED: GONE,     CLAIMED: GONE,     DROPPING: GONE},
}  # fmt: skip


def admit(cache: Cache, event: ClaimEvent, records: Sequence[ClaimRecord], freed: Sequence[ClaimRecord] = ()) -> None:
    """Store claims that may be new or larger, in the state that the table gives. Every new claim passes here.

    A reservation has just been fitted to this cache, and an agent's report is a fact, so neither is refused for
    capacity. An allocation raises `Conflict` if it takes a provider further past its capacity (rule 6), and a
    reservation raises `OverQuota` if it takes its project further past a limit (rule 26). The caller then rolls the
    cache back. `freed` are allocations that go in the same step, so that their room counts.
    """
    use_before = {}
    for record in records if cache.quotas and event is ClaimEvent.RESERVE else ():
        account = record.claim.project, record.claim.terms.preemptible
        use_before[account] = dict(cache.projects.used.get(account, ()))
    checked = records if event is ClaimEvent.ALLOCATE else ()
    before = {key: dict(cache.used.get(key, ())) for record in checked for key in record.claim.allocations}
    for record in freed:
        advance(cache, ClaimEvent.DEALLOCATE, record)
    for record in records:
        stored = cache.claims.get(record.id)
        _store(cache, record, TRANSITIONS[event][stored.state if stored else GONE])
    _check_capacity(cache, before)
    for account, used in use_before.items():
        quotas.check_limits(cache, account, used)


def advance(cache: Cache, event: ClaimEvent, record: ClaimRecord) -> None:
    """Apply an event to a claim that the ledger has. `record` replaces it, unless the event ends it."""
    _store(cache, record, TRANSITIONS[event][cache.claims[record.id].state])


def _store(cache: Cache, record: ClaimRecord, state: ClaimState) -> None:
    cache.set_claim(record.id, None if state is GONE else replace(record, state=state))


def _check_capacity(cache: Cache, used_before: Allocations) -> None:
    for key, before in used_before.items():
        for name, used in cache.used.get(key, {}).items():
            if used > before.get(name, 0) and (free := cache.free(cache.providers[key], name)) < 0:
                raise Conflict(f"{cache.providers[key].name} is short of {-free} {name}")
