"""Small fleets, and ways to look at, hold up or break their simulated drivers."""

import threading

from roost.agent.drivers.base import DriverError

QUICK = {"conductor": {"watch_interval": 0.05}, "agent": {"poll_interval": 0.05}}


SMALL = {"VCPU": 4, "DISK_GB": 10}


def nodes(**cpus):
    return {"nodes": [{"name": name, "resources": {"VCPU": n, "DISK_GB": 100}} for name, n in cpus.items()]}


def on_pool(*names):
    return {
        "nodes": [{"name": name, "resources": {"VCPU": 8}, "aggregates": ["rack"]} for name in names],
        "pools": [{"name": "ceph", "resources": {"DISK_GB": 10}, "aggregates": ["rack"]}],
    }


def driver(cloud, agent="agent"):
    return cloud.services[agent].driver


def running(cloud, agent="agent"):
    return sorted(guest.running for guest in driver(cloud, agent).guests())


def failing(cloud, operation, agent="agent"):
    def before(name, claim):
        if name == operation:
            raise DriverError(f"no {name} today")

    driver(cloud, agent).before = before


class Gate:
    """Holds the driver at an operation until it is opened."""

    def __init__(self, cloud, operation, agent="agent", error=None):
        self.reached, self.open = threading.Event(), threading.Event()

        def before(name, claim):
            if name == operation:
                self.reached.set()
                assert self.open.wait(60)
                if error:
                    raise DriverError(error)

        driver(cloud, agent).before = before
