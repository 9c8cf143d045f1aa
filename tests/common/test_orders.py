from roost.common import wire
from roost.common.orders import Ack


def test_a_released_agent_says_that_it_is_blocked_by_giving_a_reason():
    answers = [
        {"outcome": "pending", "reason": "it is stopping"},
        {"outcome": "pending"},
        {"outcome": "failed", "reason": "x"},
    ]
    assert [ack.blocked for ack in wire.parse(answers, list[Ack], "the answers")] == [True, False, False]
