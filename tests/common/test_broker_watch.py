"""What counts as proof that the broker works, with a probe that the test controls."""

import logging
import threading

import amqp.exceptions
import pytest

from roost.common.broker_watch import BrokerWatch, ProbeTimes
from roost.common.config import oslo_private
from roost.common.logs import Outage
from roost.testing import wait_until

OWN = ("roost-scheduler", "one")
NEVER_S = 3600


class Broker:
    def __init__(self, **times):
        self.takes = self.delivers = True
        self.probes = []
        self.hang = None
        self.outage = Outage(logging.getLogger(__name__), "the broker")
        self.watch = BrokerWatch(self.outage, self._probe, ProbeTimes(pause_s=0.005, **times))

    def serve(self, queue):
        with self.watch.starting_server(queue):
            wait_until(lambda: self.outage.confirmed_at)

    def _probe(self, queue):
        hang, self.hang = self.hang, None
        self.probes.append(queue)
        if hang:
            hang.wait()
        if hang or not self.takes:
            raise ConnectionRefusedError("refused")
        if queue and self.delivers:
            self.watch.heard()


@pytest.fixture
def new_broker():
    brokers = []
    yield lambda **times: brokers.append(Broker(**times)) or brokers[-1]
    for broker in brokers:
        broker.watch.stop()


def test_an_idle_agent_finds_both_ends_of_an_outage_and_probes_no_queue(new_broker):
    broker = new_broker(idle_s=0.01)
    broker.serve(None)
    wait_until(lambda: len(broker.probes) > 5)
    broker.takes = False
    assert wait_until(lambda: broker.outage.cause) == "refused"
    broker.takes = True
    wait_until(lambda: broker.outage.last)
    assert set(broker.probes) == {None}


def test_a_scheduler_that_can_send_but_not_hear_has_an_outage_from_its_last_proof(new_broker):
    broker = new_broker(patience_s=0.05)
    broker.serve(OWN)
    wait_until(lambda: OWN in broker.probes)
    broker.delivers = False
    wait_until(lambda: broker.outage.cause and broker.outage.since == broker.outage.confirmed_at)
    broker.delivers = True
    wait_until(lambda: not broker.outage.cause)


def test_a_message_that_arrives_is_noted_before_the_outage_ends(new_broker):
    broker = new_broker(patience_s=NEVER_S)
    broker.serve(OWN)
    broker.takes = False
    wait_until(lambda: broker.outage.cause)
    broker.watch.stop()
    broker.watch.heard()
    assert (broker.outage.cause, broker.outage.recovering) == ("refused", True)


def test_a_probe_that_hangs_does_not_keep_the_next_from_getting_through(new_broker):
    broker, release = new_broker(patience_s=0.02), threading.Event()
    broker.hang = release
    broker.watch.start()
    wait_until(lambda: broker.outage.confirmed_at)
    release.set()
    assert len(broker.probes) > 1


def test_a_line_of_the_library_causes_a_probe_and_no_outage(new_broker, caplog):
    broker = new_broker(patience_s=NEVER_S, idle_s=NEVER_S)
    broker.watch.start()
    first = wait_until(lambda: broker.outage.confirmed_at)
    logging.getLogger(oslo_private.RABBIT_LOGGER).error("Connection failed: refused")
    wait_until(lambda: broker.outage.confirmed_at > first)
    assert (broker.outage.since, broker.outage.last, caplog.text) == (None, None, "")


def test_the_library_logs_a_traceback_for_a_fault_and_none_for_a_lost_connection(new_broker, caplog):
    new_broker(patience_s=NEVER_S, idle_s=NEVER_S).watch.start()
    for error in (ConnectionResetError(), amqp.exceptions.RecoverableConnectionError(), KeyError()):
        logging.getLogger(oslo_private.RABBIT_LOGGER).error("Failed to process message", exc_info=error)
    assert [record.exc_info[0] for record in caplog.records] == [KeyError]


def test_the_library_logs_late_replies_under_this_name():
    from oslo_messaging._drivers import amqpdriver

    assert amqpdriver.LOG.name == oslo_private.REPLIES_LOGGER
