"""The daemon's shell answers every signal, whatever the service does."""

import signal
import threading

import pytest

from roost.common.daemon.shell import supervise
from tests.rig.ledger import configured


class BadReload:
    def __init__(self, fault):
        self.fault, self.stopped = fault, threading.Event()

    def start(self):
        signal.raise_signal(signal.SIGHUP)

    def reload(self, conf):
        signal.raise_signal(signal.SIGTERM)
        raise self.fault

    def stop(self):
        self.stopped.set()


@pytest.fixture
def own_signals():
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)}
    yield
    signal.set_wakeup_fd(-1)
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("fault", [OSError("a driver's file is gone"), SystemExit(3)])
def test_a_reload_that_breaks_leaves_the_daemon_running_until_it_is_stopped(own_signals, caplog, fault):
    service = BadReload(fault)
    assert supervise("roost-agent", service, configured) == 0
    assert service.stopped.is_set()
    assert "roost-agent keeps its old configuration" in caplog.text
