"""What each project uses, tallied as claims come and go. Allocations from the Resource View API are not counted."""

from collections.abc import Collection

from roost.common.claims import Claim
from roost.common.resources import Amounts
from roost.common.sharing.quotas import INSTANCES

Account = tuple[str, bool]
"""A project, and True for its preemptible instances or False for the rest. Each account has its own quota."""


class ProjectUse:
    def __init__(self) -> None:
        self.used: dict[Account, Amounts] = {}
        """By resource class, and `instances`. An account with no instance is absent."""
        self.changed: set[str] = set()
        """The projects whose use, quota or waiting requests have changed since the dispatcher last looked."""

    def count(self, claim: Claim, sign: int) -> None:
        """Add or subtract an instance that has only this claim."""
        self._add((claim.project, claim.terms.preemptible), claim.allocations.values(), sign)

    def count_together(self, claims: Collection[Claim], sign: int) -> None:
        """Add or subtract all the claims of one instance."""
        for account in {(claim.project, claim.terms.preemptible) for claim in claims}:
            own = [claim for claim in claims if (claim.project, claim.terms.preemptible) == account]
            self._add(account, [largest_amounts(own)], sign)

    def _add(self, account: Account, parts: Collection[Amounts], sign: int) -> None:
        self.changed.add(account[0])
        if (used := self.used.get(account)) is None:
            used = self.used[account] = {INSTANCES: 0}
        used[INSTANCES] += sign
        for amounts in parts:
            for name, amount in amounts.items():
                if left := used.get(name, 0) + sign * amount:
                    used[name] = left
                else:
                    used.pop(name, None)
        if not used[INSTANCES]:
            del self.used[account]


def largest_amounts(claims: Collection[Claim]) -> Amounts:
    """What one instance counts for: the larger amount of each resource class, wherever its claims are."""
    largest: Amounts = {}
    for claim in claims:
        for name, amount in claim.resources.items():
            largest[name] = max(amount, largest.get(name, 0))
    return largest
