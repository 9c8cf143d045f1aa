"""A whole cloud for tests: the three real services, on oslo.messaging's fake transport."""

from roost.common.daemon.concurrency import quiet_eventlet_import

quiet_eventlet_import()

from roost.testing.cloud import Cloud, wait_until  # noqa: E402

__all__ = ["Cloud", "wait_until"]
