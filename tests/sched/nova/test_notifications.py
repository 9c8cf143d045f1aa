"""Nova's select_destinations notifications."""

import json
import subprocess
from pathlib import Path

import oslo_messaging
import pytest
from oslo_config import cfg

from roost.sched.nova.notifications import unversioned_payload, versioned_payload
from roost.testing.cloud import wait_until
from tests.rig.ledger import new_id
from tests.rig.needs import peer
from tests.sched.nova.mock_nova import TOKEN

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    ("form", "publishers"),
    [("unversioned", {"scheduler"}), ("versioned", {"nova-scheduler"}), ("both", {"scheduler", "nova-scheduler"})],
)
def test_a_call_has_a_start_and_if_it_finds_a_host_an_end(nova_with, form, publishers):
    topics, heard = [new_id(), new_id()], []
    nova = nova_with(
        {
            "oslo_messaging_notifications": {"driver": "messagingv2", "topics": topics[0]},
            "notifications": {"notification_format": form, "versioned_notifications_topics": topics[1]},
        }
    )

    class Listener:
        def info(self, context, publisher, event_type, payload, metadata):
            heard.append((publisher.partition(".")[0].partition(":")[0], event_type, json.dumps([context, payload])))

    transport = oslo_messaging.get_notification_transport(cfg.ConfigOpts(), "fake:/")
    targets = [oslo_messaging.Target(exchange=nova.exchange, topic=topic) for topic in topics]
    listener = oslo_messaging.get_notification_listener(transport, targets, [Listener()])
    listener.start(override_pool_size=1)
    try:
        nova.refusal(flavor={"vcpus": 9})
        nova.select([instance := new_id()])
        wait_until(lambda: len(heard) == 3 * len(publishers))
    finally:
        listener.stop()
        listener.wait()
    for name in publishers:
        own = [(event_type, instance in text) for publisher, event_type, text in heard if publisher == name]
        start, end = "scheduler.select_destinations.start", "scheduler.select_destinations.end"
        assert own == [(start, False), (start, True), (end, True)]
    assert TOKEN not in str(heard)


@pytest.mark.peers
def test_the_payloads_are_those_of_nova_scheduler():
    command = [peer("openstack") / "python", "-P", Path(__file__).with_name("notification_side.py")]
    spec, unversioned, versioned = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert versioned_payload(spec) == versioned
    assert "secret" not in json.dumps([versioned_payload(spec), unversioned_payload(spec)])
    ours = unversioned_payload(spec)
    for payload in (ours, unversioned):  # Nova writes this one as the private attributes of its Python object
        assert payload["request_spec"]["instance_properties"].pop("pci_requests")
    assert ours == unversioned
