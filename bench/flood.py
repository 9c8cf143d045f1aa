"""A scheduler's decisions a second when small calls come at three times the rate that it can sustain.

It runs on RabbitMQ and MariaDB with the shipped defaults. The caller writes oslo.messaging's format straight to AMQP,
because on a small machine the library's client cannot send that fast. Both rates are measured with this caller.
"""

import argparse
import collections
import contextlib
import json
import statistics
import time

import kombu

from bench.cloud import NODE, SHAPE, await_nodes, fill, private_cloud
from bench.speed import CALLERS
from bench.timing import p99
from roost.common import bus
from tests.rig.ledger import new_id
from tests.rig.servers import MariaDB

FACTOR = 3


class Caller:
    def __init__(self, connection):
        self._connection, self._producer = connection, kombu.Producer(connection)
        self._replies = kombu.Queue(f"reply_{new_id()}", exclusive=True, durable=False)
        kombu.Consumer(connection, [self._replies], no_ack=True, callbacks=[self._answered]).consume()
        self._sent_at = {}
        self._spans = collections.defaultdict(list)

    def keep_waiting(self, callers, span_s):
        """A new call follows each answer."""
        start = time.monotonic()
        while time.monotonic() < start + span_s:
            while len(self._sent_at) < callers:
                self._send()
            self._connection.drain_events(timeout=60)
        return self._finish(start)

    def keep_rate(self, rate, span_s):
        """Calls keep to the clock, whether or not the earlier ones have been answered."""
        start, sent = time.monotonic(), 0
        while (now := time.monotonic()) < start + span_s:
            for _ in range(due := int((now - start) * rate) - sent):
                self._send()
            sent += due
            with contextlib.suppress(TimeoutError):
                while time.monotonic() < now + 0.01:
                    self._connection.drain_events(timeout=0.005)
        return self._finish(start)

    def _finish(self, start):
        """By outcome, the rate of answers and how long each took."""
        while self._sent_at:
            self._connection.drain_events(timeout=60)
        spans, self._spans = self._spans, collections.defaultdict(list)
        return {outcome: (len(each) / (time.monotonic() - start), each) for outcome, each in spans.items()}

    def _send(self):
        key, request = new_id(), {"instances": [new_id()], "resources": SHAPE}
        call = {"method": "select_destinations", "args": {"request": request}, "version": bus.SENT_VERSION}
        call |= {"_msg_id": key, "_unique_id": key, "_reply_q": self._replies.name, "_context_request_id": f"req-{key}"}
        self._sent_at[key] = time.monotonic()
        self._producer.publish({"oslo.version": "2.0", "oslo.message": json.dumps(call)}, bus.SCHEDULER)

    def _answered(self, body, _):
        reply = json.loads(body["oslo.message"])
        outcome = json.loads(reply["failure"])["class"] if reply["failure"] else "Placed"
        self._spans[outcome].append(time.monotonic() - self._sent_at.pop(reply["_msg_id"]))


def measure(caller, span_s):
    caller.keep_waiting(CALLERS, 1)
    normal, _ = caller.keep_waiting(CALLERS, span_s / 2)["Placed"]
    print(f"Sustainable, with {CALLERS} callers: {normal:.0f} a second. At {FACTOR} times that for {span_s:g} s:\n")
    print("| Answer | A second | Of the sustainable | p50 | p99 |\n|---|---|---|---|---|")
    for outcome, (rate, spans) in sorted(caller.keep_rate(FACTOR * normal, span_s).items()):
        print(
            f"| {outcome} | {rate:.0f} | {rate / normal:.0%} | {statistics.median(spans):.2f} s | {p99(spans):.2f} s |"
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--full", action="store_true", help="with 20 claims on each node")
    parser.add_argument("--seconds", type=float, default=30)
    args = parser.parse_args(arguments)
    fleet = {"nodes": [{"name": "cn-{n}", "count": args.nodes, "resources": NODE}]}
    with (
        private_cloud(MariaDB) as (cloud, _),
        kombu.Connection(cloud.transport_url.replace("rabbit://", "amqp://")) as connection,
    ):
        if args.full:
            fill(cloud.folder, fleet, args.nodes)
        cloud.add("scheduler")
        cloud.ready().add("agent", fleet=fleet)
        await_nodes(cloud, args.nodes)
        measure(Caller(connection), args.seconds)


if __name__ == "__main__":
    main()
