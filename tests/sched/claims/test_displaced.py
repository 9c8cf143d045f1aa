"""A restored ledger can give out a claim id again, on another node than the one whose agent holds it."""

import pytest
from msgspec.structs import replace

from roost.common.errors import Conflict
from roost.sched.claims.lifecycle import ClaimEvent, admit
from roost.sched.ledger.records import ClaimRecord
from tests.rig.ledger import Ledger, new_id
from tests.rig.waiting import nodes_of


def test_a_guest_whose_claim_was_displaced_is_not_built_again_under_the_same_id():
    ledger, asked = Ledger(nodes_of(2, 2)), {"instances": [new_id()], "claims": [new_id()], "known_claims": []}
    with ledger.cache.trial():
        claim = ledger.place({"VCPU": 1}, **asked).decision
    admit(ledger.cache, ClaimEvent.REPORT_CLAIMED, [ClaimRecord(replace(claim, id=new_id()), reported_id=claim.id)])
    with pytest.raises(Conflict, match="also has the claim"):
        ledger.place({"VCPU": 1}, **asked)
