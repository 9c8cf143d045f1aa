"""Tells whether an order was given in ignorance of another: it is late, or the database has gone back in time."""

from collections.abc import Collection

from roost.agent.claims.journal import JournalEntry
from roost.common.claims import Power
from roost.common.orders import Order, Outcome, Verb
from roost.common.reports import ClaimStatus


def is_overtaken(order: Order, entry: JournalEntry) -> bool:
    """Whether the claim has had an order that this one's sender did not know of (rule 21).

    Serials alone cannot tell, because a restored database counts through the same ones again.
    """
    if order.digest is not None and order.digest != entry.held.claim.digest:
        return True
    if order.verb is not Verb.DROP:  # drops have serials of their own
        if order.serial < entry.serial:
            return True
        if order.serial == entry.serial:
            new, last = order.purpose, entry.purpose
            return bool(new and last and (new.verb, new.key) != (last.verb, last.key))
    if (order.unused or order.verb is Verb.RECEIVE) and entry.held.power is not Power.NONE:
        return True
    built = entry.purpose and entry.purpose.verb is Verb.BUILD and entry.ack and entry.ack.outcome is Outcome.DONE
    may_be_built = entry.serial < 0 and entry.held.power is not Power.NONE  # the journal was rebuilt from the guest
    if order.unbuilt and (built or may_be_built):
        return True
    return order.after is not None and entry.serial > order.after


def would_replace_disks(order: Order, neighbours: Collection[ClaimStatus]) -> bool:
    """Whether a new claim would get a blank or copied disk where another claim of the instance has its own."""
    if order.after is None or order.decision is None or not neighbours:
        return False
    return bool(order.decision.copy_of) or (order.verb is Verb.BUILD and not order.keep_disks)


def may_be_outdated(order: Order, entry: JournalEntry, epoch: int) -> bool:
    """Whether the conductor must resend the order with the current epoch before it is carried out.

    An order from an earlier epoch may have been abandoned when the node was fenced, or superseded by an order in a
    journal that was lost. A build does nothing to a running guest, and a receive order starts none.
    """
    if order.epoch in (0, epoch):
        return False
    if order.verb in (Verb.BUILD, Verb.RECEIVE):
        return (order.verb is Verb.BUILD or entry.serial < 0) and entry.held.power is not Power.RUNNING
    return True
