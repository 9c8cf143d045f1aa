"""What a long queue costs inside the process: a plain decision, and a release with the pass over the queue after it.

The fleet is full, with 20 claims on each node, but for some room on a few. The requests that wait are too large for
that room. They come from many projects, a tenth of them near their quota, in many shapes, and some are batches.
Last, one large batch takes its room from a fleet of preemptible instances.
"""

import argparse
import random
import statistics
import time

from msgspec.structs import replace

from bench.decision import alike
from bench.timing import seconds
from roost.common.claims import PLAIN_TERMS, Terms
from roost.common.errors import Waiting
from roost.common.requests import Request
from roost.common.sharing.quotas import EVERY_PROJECT, QuotaChange
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.claims.quotas import change_quota
from roost.sched.queue.dispatcher import Dispatcher
from roost.sched.queue.intake import Intake
from tests.rig.ledger import new_id

PROJECTS = 100
ON_EACH_NODE = (*[4] * 14, 2, 2, 1, 1, 1, 1)
"""VCPU. They come to all of a node's."""
WAITING_SIZES = (2, 2, 4, 4, 4, 8, 16, 32, 64)
PLAIN = {"VCPU": 1, "MEMORY_MB": 2048, "DISK_GB": 10}


class FullFleet:
    def __init__(self, nodes, *, timed=False, preemptible=False):
        self.ledger, self.rng, self.timed = alike(nodes), random.Random(0), timed
        self.cache, self.now = self.ledger.cache, self.ledger.now
        self.dispatcher = Dispatcher(lambda: self.ledger.policy, self.rng)
        self.started = 0
        change_quota(self.cache, EVERY_PROJECT, QuotaChange({"VCPU": 64 * nodes, "instances": 20 * nodes}))
        for vcpus in ON_EACH_NODE:
            for project in range(PROJECTS):
                request = self.request(vcpus, nodes // PROJECTS)
                self.ask(replace(request, project=f"p{project}", terms=replace(request.terms, preemptible=preemptible)))
        self.running = []
        for key, record in list(self.cache.claims.items()):
            self.running.append(key)
            if timed:
                self._vary_time_limit(record)
        self.rng.shuffle(self.running)
        smallest = (key for key in self.running if self.cache.claims[key].claim.resources["VCPU"] == 1)
        for key in list({self.cache.claims[key].claim.node: key for key in smallest}.values())[: nodes // 10]:
            advance(self.cache, ClaimEvent.REPORT_GONE, self.cache.claims[key])
        for project in range(0, PROJECTS, 10):
            used = self.cache.projects.used[f"p{project}", preemptible]["VCPU"]
            change_quota(self.cache, f"p{project}", QuotaChange({"VCPU": used + 100}))
        self.serve()

    def request(self, vcpus, count=1, *, queue=False):
        keys, rng = tuple(new_id() for _ in range(count)), self.rng
        resources = {"VCPU": vcpus, "MEMORY_MB": vcpus * rng.choice((1024, 2048, 4096)), "DISK_GB": 10 * vcpus}
        terms = Terms(time_limit=rng.uniform(600, 86400)) if self.timed else PLAIN_TERMS
        project = f"p{rng.randrange(PROJECTS)}"
        return Request(keys, resources, claims=keys, project=project, terms=terms, queue=queue, preempts=True)

    def ask(self, request):
        return Intake(self.ledger.policy, request, "", self.rng).select(self.cache, self.now)

    def fill_queue(self, requests):
        while len(self.cache.line) < requests:
            request = self.request(self.rng.choice(WAITING_SIZES), self.rng.choice((1, 1, 1, 1, 4)), queue=True)
            if isinstance(self.ask(request), Waiting):
                self.serve()
            self.cache.changes.clear()

    def serve(self):
        self.dispatcher.run(self.cache, self.now)
        self.cache.changes.clear()

    def decision_s(self):
        """With the pass that follows it in the same commit."""
        key = new_id()
        request = Request((key,), PLAIN, claims=(key,), project="p1", preempts=True)
        start = time.perf_counter()
        self.ask(request)
        self.serve()
        taken = time.perf_counter() - start
        advance(self.cache, ClaimEvent.REPORT_GONE, self.cache.claims[key])
        self.serve()
        return taken

    def release_s(self):
        while (key := self.running.pop()) not in self.cache.claims:
            pass
        self.now += 0.01
        start = time.perf_counter()
        advance(self.cache, ClaimEvent.REPORT_GONE, self.cache.claims[key])
        self.serve()
        taken = time.perf_counter() - start
        for waiting in list(self.cache.line.ready.values()):
            self.started += 1
            self.ask(waiting.request)
        self.serve()
        return taken

    def thorough_pass_s(self):
        """The loop makes one each second, if there has been a release."""
        start = time.perf_counter()
        if self.dispatcher.is_due(self.cache, self.now):
            self.serve()
        return time.perf_counter() - start

    def large_batch_s(self, count):
        """The time to choose its victims, and the time to start it when they have gone."""
        request = replace(self.request(4, count, queue=True), project="p1")
        preempting = seconds(lambda: (self.ask(request), self.serve()))
        for key in list(self.cache.evictions):
            advance(self.cache, ClaimEvent.REPORT_GONE, self.cache.claims[key])
        starting = seconds(self.serve)
        assert all(key in self.cache.claims for key in request.claims)
        return preempting, starting

    def _vary_time_limit(self, record):
        claim = replace(record.claim, terms=replace(record.claim.terms, time_limit=self.rng.uniform(600, 86400)))
        advance(self.cache, ClaimEvent.AMEND, replace(record, claim=claim))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args(arguments)
    print("| Time limits | Decision, none waiting | With the queue | Release | Its mean | Thorough pass | Starts |")
    print("|---|---|---|---|---|---|---|")
    for timed in (False, True):
        without, queued = FullFleet(args.nodes, timed=timed), FullFleet(args.nodes, timed=timed)
        queued.fill_queue(args.waiting)
        plain, slowed, releases, passes = [], [], [], []
        for _ in range(args.rounds):  # in turns, so that a change in the machine's speed falls on all
            plain += [without.decision_s() for _ in range(25)]
            slowed += [queued.decision_s() for _ in range(25)]
            releases += [queued.release_s() for _ in range(25)]
            passes.append(queued.thorough_pass_s())
            queued.fill_queue(args.waiting)
        unit = statistics.median(plain)
        ratios = (
            statistics.median(slowed),
            statistics.median(releases),
            statistics.fmean(releases),
            statistics.median(passes),
        )
        cells = " | ".join(f"{each / unit:.2f}" for each in ratios)
        started = queued.started / len(releases)
        print(f"| {'on all' if timed else 'none'} | {1000 * unit:.2f} ms | {cells} | {started:.0%} |", flush=True)
    count = min(args.nodes, 1000)
    preempting, starting = FullFleet(args.nodes, preemptible=True).large_batch_s(count)
    print(f"a batch of {count}: {preempting:.2f} s to choose its victims, and {starting:.2f} s to start it")


if __name__ == "__main__":
    main()
