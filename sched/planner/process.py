"""Plans for a large fleet in a process of its own, which loads the ledger from the database.

On a thread it would take the interpreter's lock from the loop, and leave a second ledger in the scheduler's memory.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from oslo_config import cfg

from roost.common import config
from roost.common.daemon.concurrency import YOUNG_OBJECTS
from roost.common.db.engine import Database
from roost.common.errors import RoostError, TooLarge, Unavailable, by_code
from roost.common.planning.problems import PLAN_S
from roost.sched.decision.policy import Policy, load_policy
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.store import LedgerStore

T = TypeVar("T")
Work = Callable[[Cache, Policy, float], T]
"""Given a copy of the ledger, the policy and the time. It can be pickled."""

NICENESS = 10


class PlannerProcesses:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.conf = conf
        """Replaced by a reload."""
        self._url: str = conf.database.connection
        self._running: set[subprocess.Popen[bytes]] = set()

    def run(self, work: Work[T]) -> T:
        given = pickle.dumps((config.files_of(self.conf), self._url, work))
        command, pipe = [sys.executable, "-P", "-W", "ignore", "-m", __name__], subprocess.PIPE
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "EVENTLET_NO_GREENDNS": "yes"}
        try:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
        except OSError as error:
            raise Unavailable(f"cannot start a planner: {error.strerror}") from None
        self._running.add(process)
        try:
            written = process.communicate(given)[0]
        finally:
            self._running.discard(process)
        if process.returncode == -signal.SIGALRM:
            raise TooLarge(f"the plan took over {PLAN_S:.0f} s: ask for fewer moves or cases, or for one aggregate")
        if process.returncode:
            raise Unavailable(f"the planner ended with status {process.returncode}; the scheduler's log may say why")
        answer: T | tuple[str, str] = pickle.loads(written)
        if isinstance(answer, tuple):
            raise by_code(answer[0])(answer[1])
        return answer

    def stop(self) -> None:
        for process in list(self._running):
            process.kill()


def _main() -> None:
    signal.alarm(int(PLAN_S))
    os.nice(NICENESS)
    gc.set_threshold(YOUNG_OBJECTS, 10, 100)
    out, sys.stdout = sys.stdout.buffer, sys.stderr  # a plug-in may print
    files, url, work = pickle.load(sys.stdin.buffer)
    try:
        policy, store = load_policy(config.from_files(files, ())), LedgerStore(database := Database(url))
        now = time.time()  # not after the loading, in which the nodes would seem to have been silent
        store.refresh()
        database.close()
        answer = work(store.cache, policy, now)
    except RoostError as error:
        answer = error.code, error.message
    pickle.dump(answer, out)
    out.flush()
    os._exit(0)  # freeing the ledger, object by object, would take seconds


if __name__ == "__main__":
    _main()
