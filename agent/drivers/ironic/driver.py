"""One agent serves many machines, and keeps no state of its own: each claim is on its machine in Ironic.

Every operation polls the machine, takes the one step that its state calls for, and polls again. So a standby agent
can finish an operation that another agent began.
"""

import re
import time
from collections.abc import Callable, Sequence
from typing import ClassVar

from oslo_config import cfg
from oslo_utils import uuidutils

from roost.agent.drivers.base import Driver, DriverError, Guest
from roost.agent.drivers.ironic import client
from roost.agent.drivers.ironic.client import Contended, Ironic, NoAnswer, NoMachine
from roost.agent.drivers.ironic.machines import CLAIM_KEY, Machine, packed
from roost.common.claims import Claim
from roost.common.errors import quoted
from roost.common.options import Options
from roost.common.orders import GuestSpec
from roost.common.resources import NodeSpec
from roost.common.shape import as_text

_IMAGE = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)
_DEPLOYING = ("deploying", "wait call-back", "deploy hold")
_DEPLOYED = ("active", "wait call-back", "deploy hold", "deploy failed", "error")
_RESCUED = ("rescue", "rescue wait", "rescue failed", "unrescue failed", "service wait", "service failed")
_UNUSED = ("available", "manageable", "enroll", "clean failed")


class IronicDriver(Driver):
    shares_nodes = True
    options: ClassVar[Options] = {
        "ironic": [
            *client.OPTIONS,
            cfg.StrOpt(
                "image_url",
                regex=r"^((https?|file)://\S+)?$",
                help="The folder from which Ironic fetches images, as an http, https or file URL. Over HTTP it "
                "must also have a file SHA256SUMS. Unset, an image is an id in Glance.",
            ),
            cfg.FloatOpt(
                "operation_timeout",
                default=3600.0,
                min=0.1,
                help="Seconds that a deployment, a tear-down or a change of power may take.",
            ),
            cfg.FloatOpt(
                "api_retry_interval",
                default=2.0,
                min=0.05,
                help="Seconds between looks at a machine while an operation on it is under way.",
            ),
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._ironic = Ironic(conf)

    def reload(self, conf: cfg.ConfigOpts) -> None:
        self._ironic, self.conf = Ironic(conf), conf

    def close(self) -> None:
        self._ironic.close()

    def nodes(self) -> Sequence[NodeSpec]:
        return [machine.spec for machine in self._ironic.machines()]

    def guests(self) -> Sequence[Guest]:
        return [Guest(claim, each.running) for each in self._ironic.machines(associated=True) if (claim := each.claim)]

    def create(self, claim: Claim, guest: GuestSpec, *, keep_disks: bool = False, live: bool = False) -> None:
        info = self._instance_info(claim, guest)

        def step(machine: Machine) -> bool:
            state = machine.provision_state
            if not machine.holds(claim):
                if obstacle := machine.obstacle or ("it has another instance" if machine.instance_id else ""):
                    raise DriverError(f"the machine cannot be deployed: {obstacle}")
                self._ironic.assign(machine.id, claim.instance, info | {"traits": _required_traits(guest, machine)})
            elif state == "available":
                self._ironic.provision(machine.id, "active")
            elif state not in ("active", *_DEPLOYING):
                cause = machine.last_error or f"its state is {state}"
                raise DriverError(f"Ironic could not deploy {quoted(guest.image)}: {quoted(cause, 500)}")
            elif state == "active" and not (machine.running or machine.target_power_state):
                self._ironic.power(machine.id, "power on")
            return machine.holds(claim) and machine.running

        self._drive(claim, "deploy", step)

    def destroy(self, claim: Claim, *, keep_disks: bool = False) -> None:
        asked = False

        def step(machine: Machine) -> bool:
            nonlocal asked
            if not machine.holds(claim):
                return True
            if machine.provision_state in (*_DEPLOYED, *_RESCUED):
                if asked and machine.provision_state == "error":
                    raise DriverError(f"Ironic could not tear the machine down: {quoted(machine.last_error, 500)}")
                self._ironic.provision(machine.id, "deleted")
                asked = True
            elif machine.provision_state in _UNUSED:
                self._ironic.release(machine.id)
            return False

        try:
            self._drive(claim, "tear down", step)
        except NoMachine:
            self._ironic.machines(associated=True)  # raises if the 404 was for the whole API, not the machine

    def start(self, claim: Claim) -> None:
        self._set_power(claim, "power on")

    def stop(self, claim: Claim) -> None:
        self._set_power(claim, "power off")

    def _set_power(self, claim: Claim, target: str) -> None:
        asked = False

        def step(machine: Machine) -> bool:
            nonlocal asked
            if not machine.holds(claim):
                raise DriverError("the guest does not exist")
            if machine.target_power_state:
                return False
            if machine.power_state == target:
                return True
            if asked and machine.last_error:
                raise DriverError(f"Ironic could not {target} the machine: {quoted(machine.last_error, 500)}")
            self._ironic.power(machine.id, target)
            asked = True
            return False

        self._drive(claim, target, step)

    def _drive(self, claim: Claim, what: str, step: Callable[[Machine], bool]) -> None:
        """Poll the machine and call `step` until it returns True. After the first answer, outages are retried."""
        options = self.conf.ironic
        deadline = time.monotonic() + options.operation_timeout
        machine = None
        while True:
            try:
                machine = self._ironic.machine(claim.node)
                if step(machine):
                    return
                last = f"its state is {machine.provision_state}"
            except (NoAnswer, Contended) as error:
                if machine is None:
                    raise
                last = error.message
            if time.monotonic() > deadline:
                raise DriverError(f"Ironic did not {what} the machine within {options.operation_timeout:g} s: {last}")
            time.sleep(options.api_retry_interval)

    def _instance_info(self, claim: Claim, guest: GuestSpec) -> dict[str, object]:
        """Users name an image and never a URL, which Ironic would fetch from inside the operator's network."""
        if not guest.image:
            raise DriverError("a machine needs an image")
        if not _IMAGE.fullmatch(guest.image):
            raise DriverError(f"the image {quoted(guest.image)} is not a name within the image folder")
        folder = self.conf.ironic.image_url
        if not (folder or uuidutils.is_uuid_like(guest.image)):
            raise DriverError(f"the image {quoted(guest.image)} is no id in Glance, and [ironic] image_url is not set")
        folder = folder.removesuffix("/") + "/" if folder else ""
        info: dict[str, object] = {CLAIM_KEY: packed(claim), "image_source": folder + guest.image}
        if folder.startswith("http"):
            info["image_checksum"] = f"{folder}SHA256SUMS"
        return info | {"display_name": guest.name}


def _required_traits(guest: GuestSpec, machine: Machine) -> list[str]:
    """Required traits that the machine has. Ironic picks deploy templates by them, and refuses any other trait."""
    asked = {
        name.strip()
        for key, value in guest.extra_specs.items()
        if key.strip().startswith("trait:") and as_text(value).lower() == "required"
        for name in key.partition(":")[2].split(",")
    }
    return sorted(asked.intersection(machine.traits or ()))
