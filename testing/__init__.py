"""A whole cloud for tests: the three real services, on oslo.messaging's fake transport."""

from roost.testing.cloud import Cloud, wait_until

__all__ = ["Cloud", "wait_until"]
