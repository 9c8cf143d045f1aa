"""Creating and deleting flavors, and keeping the scheduler's copy of them current.

The conductor's table owns the flavors. The scheduler keeps a copy, so that packing can leave room for them. The list
is cast after each change and again at intervals, so a lost or reordered cast does no lasting harm.
"""

import contextlib

from roost.common.clients import PAGE, SchedulerClient
from roost.common.errors import Unavailable
from roost.common.instances import Flavor
from roost.conductor.state.flavors import FlavorStore


class Flavors:
    def __init__(self, store: FlavorStore, scheduler: SchedulerClient) -> None:
        self.store = store
        self._scheduler = scheduler

    def create(self, flavor: Flavor) -> Flavor:
        self.store.create(flavor)
        self.publish()
        return flavor

    def delete(self, name: str) -> None:
        self.store.delete(name)
        self.publish()

    def publish(self) -> None:
        with contextlib.suppress(Unavailable):
            self._scheduler.update_flavors(self.store.all()[:PAGE])
