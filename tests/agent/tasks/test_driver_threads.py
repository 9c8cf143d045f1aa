import threading

import pytest

from roost.agent.claims.tracker import Task
from roost.agent.tasks.driver_threads import DriverThreads
from roost.common.claims import Claim
from roost.common.daemon.threads import spawn
from roost.common.orders import Ack, Order, Outcome, Verb
from roost.testing import wait_until


def task(project, name):
    return Task(Order(Verb.BUILD, name, "node"), Claim(name, name, "node", {}, project))


class Driver:
    def __init__(self):
        self.begun, self.release = [], threading.Event()

    def perform(self, task):
        self.begun.append(task.claim.id)
        self.release.wait(60)
        if task.claim.id == "faulty":
            raise KeyError("faulty")
        return Ack(Outcome.DONE, task.claim.id)


def test_projects_take_turns_and_each_keeps_its_order():
    threads = DriverThreads(1, (driver := Driver()).perform)
    futures = [threads.submit(task("loud", f"loud-{number}")) for number in range(4)]
    wait_until(lambda: driver.begun)
    futures += [threads.submit(task("quiet", "quiet"))]
    driver.release.set()
    assert [future.result(60).reason for future in futures] == ["loud-0", "loud-1", "loud-2", "loud-3", "quiet"]
    assert driver.begun == ["loud-0", "loud-1", "quiet", "loud-2", "loud-3"]


def test_one_project_alone_may_use_every_thread():
    threads = DriverThreads(3, (driver := Driver()).perform)
    futures = [threads.submit(task("loud", name)) for name in ("a", "faulty", "c", "d")]
    wait_until(lambda: len(driver.begun) == 3)
    assert set(driver.begun) == {"a", "faulty", "c"}
    driver.release.set()
    with pytest.raises(KeyError):
        futures[1].result(60)
    assert futures[3].result(60).outcome is Outcome.DONE


def test_a_stop_waits_for_the_task_in_progress_and_cancels_the_rest():
    threads = DriverThreads(1, (driver := Driver()).perform)
    running, waiting = threads.submit(task("p", "running")), threads.submit(task("p", "waiting"))
    wait_until(lambda: driver.begun)
    stopping = spawn(threads.stop)
    wait_until(waiting.cancelled)
    assert stopping.is_alive() and threads.submit(task("p", "late")).cancelled()
    driver.release.set()
    stopping.join()
    assert running.done() and driver.begun == ["running"]
