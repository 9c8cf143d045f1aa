"""Containers, through the podman command. Each is named after its claim, and has the claim as a label."""

import re
import shutil
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace
from oslo_config import cfg
from oslo_utils.versionutils import convert_version_to_int

from roost.agent.discovery import this_machine
from roost.agent.drivers import cpus, subprocesses
from roost.agent.drivers.base import SHUTDOWN_TIMEOUT, Driver, DriverError, Guest
from roost.common.claims import Claim
from roost.common.errors import InvalidInput, quoted
from roost.common.names import MEMORY_MB, PCPU, VCPU
from roost.common.options import Options
from roost.common.orders import GuestSpec
from roost.common.resources import Feature, Kind, NodeFacts, NodeSpec

CLAIM_LABEL = "roost.claim"

_IMAGE = re.compile(r"(\w[\w.-]*(:\d+)?/)?\w[\w.-]*(/\w[\w.-]*)*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?", re.ASCII)
_CONTROLLERS = {"cpu", "cpuset", "memory"}


class PodmanDriver(Driver):
    options: ClassVar[Options] = {
        "DEFAULT": [SHUTDOWN_TIMEOUT],
        "podman": [
            cfg.StrOpt(
                "network", help="The podman network that containers join, or none. Unset, it is podman's default."
            ),
            cfg.FloatOpt("timeout", default=90.0, min=0.1, help="Seconds that one podman command may take."),
        ],
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        if not shutil.which("podman"):
            raise InvalidInput("the podman driver needs the podman command, which is not on the PATH")
        super().__init__(conf)
        self._facts: NodeFacts | None = None

    def reload(self, conf: cfg.ConfigOpts) -> None:
        self.conf, self._facts = conf, None

    def nodes(self) -> Sequence[NodeSpec]:
        self._facts = facts = self._facts or self._ask_facts()
        # A container can use neither a PCI device nor a pool, so its node must not offer them.
        return [replace(this_machine(self.conf, facts), devices=(), pools=())]

    def guests(self) -> Sequence[Guest]:
        return self._list()

    def create(self, claim: Claim, guest: GuestSpec, *, keep_disks: bool = False, live: bool = False) -> None:
        if not self._find(claim):
            self._podman(
                "create",
                f"--name={_name(claim)}",
                f"--label={CLAIM_LABEL}={msgspec.json.encode(claim).decode()}",
                f"--label=roost.name={guest.name}",
                "--security-opt=no-new-privileges",
                "--http-proxy=false",  # the agent's proxy settings may hold a password
                "--pull=never",
                *([f"--network={self.conf.podman.network}"] if self.conf.podman.network else []),
                *self._limits(claim),
                self._image_id(guest.image),
            )
        self.start(claim)

    def destroy(self, claim: Claim, *, keep_disks: bool = False) -> None:
        if self._find(claim):
            self._podman("rm", "--force", "--time=0", "--volumes", "--ignore", _name(claim))

    def start(self, claim: Claim) -> None:
        if not self._existing(claim).running:
            self._podman("start", _name(claim))

    def stop(self, claim: Claim) -> None:
        if self._existing(claim).running:
            grace_s = self.conf.shutdown_timeout
            self._podman("stop", f"--time={grace_s}", _name(claim), grace_s=grace_s)

    def _limits(self, claim: Claim) -> list[str]:
        amounts = claim.resources
        count, memory_mb = amounts.get(VCPU, 0) + amounts.get(PCPU, 0), amounts.get(MEMORY_MB, 0)
        if not (count and memory_mb):
            raise DriverError("a container needs both CPUs and memory in its shape")
        if any(cell.page_size_kb for cell in claim.cells):
            raise DriverError("a container cannot have huge pages")
        [node] = self.nodes()
        allowed = cpus.all_cpus(claim, cpus.shared_cpus(node.facts.cells))
        limits = [
            f"--cpus={count}",
            f"--cpuset-cpus={cpus.as_list(allowed)}",
            f"--memory={memory_mb}m",
            f"--memory-swap={memory_mb}m",
        ]
        return [*limits, f"--cpuset-mems={cpus.as_list(c.cell for c in claim.cells)}"] if claim.cells else limits

    def _image_id(self, image: str) -> str:
        """Only an id reaches `podman create`, which would read a name such as oci-archive:x as a path."""
        if not image:
            raise DriverError("a container needs an image")
        if not _IMAGE.fullmatch(image):
            raise DriverError(f"{quoted(image)} is not the name of a container image")
        try:
            return self._podman("image", "inspect", "--format={{.Id}}", "--", image).strip()
        except DriverError as error:
            raise DriverError(f"the image {quoted(image)} is not in the node's store: {error.message}") from None

    def _existing(self, claim: Claim) -> Guest:
        if found := self._find(claim):
            return found
        raise DriverError("the guest does not exist")

    def _find(self, claim: Claim) -> Guest | None:
        return next(iter(self._list(f"--filter=name=^{_name(claim)}$")), None)

    def _list(self, *filters: str) -> list[Guest]:
        found = []
        for container in self._ask("ps", "--all", f"--filter=label={CLAIM_LABEL}", *filters):
            try:
                claim = msgspec.json.decode(container["Labels"][CLAIM_LABEL], type=Claim)
            except msgspec.DecodeError:
                continue
            # The label alone is no proof: an image committed from a guest inherits it.
            if _name(claim) in container["Names"]:
                found.append(Guest(claim, container["State"] == "running"))
        return found

    def _ask_facts(self) -> NodeFacts:
        info = self._ask("info")
        # Without a controller, podman only warns, and runs the container with no such limit.
        lacking = ", ".join(sorted(_CONTROLLERS - set(info["host"].get("cgroupControllers") or ())))
        version = ".".join(re.findall(r"\d+", info["version"]["Version"])[:3])
        arch = {"amd64": "x86_64", "arm64": "aarch64"}.get(info["host"]["arch"], info["host"]["arch"])
        return NodeFacts(
            "podman",
            (Kind.CONTAINER,),
            (Feature.STOP,),
            capabilities={
                "hypervisor_type": "podman",
                "hypervisor_version": convert_version_to_int(version),
                "supported_instances": (f"{arch},podman,exe",),
            },
            maintenance=f"podman cannot enforce limits: it lacks the cgroup controllers {lacking}" if lacking else "",
        )

    def _ask(self, *arguments: str) -> Any:
        try:
            return msgspec.json.decode(self._podman(*arguments, "--format=json"))
        except msgspec.DecodeError:
            raise DriverError(f"podman {arguments[0]} did not answer with JSON") from None

    def _podman(self, *arguments: str, grace_s: float = 0) -> str:
        return subprocesses.run("podman", *arguments, timeout_s=self.conf.podman.timeout + grace_s)


def _name(claim: Claim) -> str:
    return f"roost-{claim.id}"
