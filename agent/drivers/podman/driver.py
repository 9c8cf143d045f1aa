"""The life of a container."""

import re
import shutil
import time
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import msgspec
from msgspec.structs import replace
from oslo_config import cfg

from roost.agent.discovery import kernel, this_machine
from roost.agent.drivers import cpus
from roost.agent.drivers.base import SHUTDOWN_TIMEOUT, Driver, DriverError, Guest, RequestError
from roost.agent.drivers.podman import containers, environment, host, images, ports
from roost.agent.drivers.podman.client import Podman
from roost.agent.drivers.podman.containers import CLAIM_LABEL, Container, name_of
from roost.agent.drivers.subprocesses import ProgramFailed
from roost.common.claims import Claim
from roost.common.errors import InvalidInput, quoted
from roost.common.guests import MAX_LOG_BYTES, GuestStatus, log_text
from roost.common.names import MEMORY_MB
from roost.common.options import Options
from roost.common.orders import GuestSpec
from roost.common.resources import NodeFacts, NodeSpec, cpu_count

LOG_FILE_BYTES = 8 * 2**20

# `images_version` does not see podman's additional image stores, so a listing is not kept for ever.
_LISTING_AGE_S = 60
# The runtime starts inside the container's memory limit. With less than this it may fail, in many different words.
_RUNTIME_MB = 8
# `podman start` has one exit status for every failure, so only the words of runc, crun and podman tell them apart.
_BAD_COMMAND = re.compile(r'exec: "|executable file|open executable|is not executable|is not a regular file')
_REQUEST_FAULTS = {
    "the image's user or group does not exist in it": re.compile("unable to find (user|group)"),
    "the image's working directory is unusable": re.compile('workdir "|chdir to cwd'),
    "a program on the node holds a published port": re.compile("bind: address already in use"),
}


class _Listing(NamedTuple):
    version: object
    made_at: float
    catalog: images.Catalog | None


class _Plan(NamedTuple):
    flags: list[str]
    variables: environment.Environment
    image_id: str
    command: tuple[str, ...]


class PodmanDriver(Driver):
    options: ClassVar[Options] = {
        "DEFAULT": [SHUTDOWN_TIMEOUT],
        "podman": [
            cfg.StrOpt(
                "network", help="The podman network that containers join, or none. Unset, it is podman's default."
            ),
            cfg.ListOpt(
                "published_ports",
                default=["80", "443", "1024-65535"],
                help="The node's ports, and ranges of them, that containers may publish.",
            ),
            cfg.BoolOpt("pull", default=False, help="Pull an image that is not in the node's store from its registry."),
            cfg.FloatOpt("pull_timeout", default=600.0, min=0.1, help="Seconds that the pull of one image may take."),
            cfg.FloatOpt("timeout", default=90.0, min=0.1, help="Seconds that any other podman command may take."),
        ],
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        if not shutil.which("podman"):
            raise InvalidInput("the podman driver needs the podman command, which is not on the PATH")
        self._host: host.Host | None = None
        self._listing: _Listing | None = None
        self.reload(conf)

    def reload(self, conf: cfg.ConfigOpts) -> None:
        self._port_ranges = ports.allowed_ranges(conf)
        self.conf, self._podman, self._host, self._listing = conf, Podman(conf.podman.timeout), None, None

    def nodes(self) -> Sequence[NodeSpec]:
        facts = self._described().facts
        facts = replace(facts, port_ranges=self._port_ranges, images=self._images(), pulls_images=self.conf.podman.pull)
        # A container can use neither a PCI device nor a pool, so its node must not offer them.
        return [replace(this_machine(self.conf, facts), devices=(), pools=())]

    def boot_id(self) -> str:
        return kernel.boot_id(self.conf)

    def guests(self) -> Sequence[Guest]:
        return containers.guests(self._podman)

    def status_of(self, claims: Sequence[Claim]) -> Mapping[str, GuestStatus]:
        return {key: container.status() for key, container in containers.inspect(self._podman, claims).items()}

    def log(self, claim: Claim) -> str:
        self._existing(claim)
        return log_text(self._podman.tail("logs", name_of(claim), limit=MAX_LOG_BYTES))

    def images_version(self) -> object:
        if not (found := self._host):
            return None
        try:
            index = found.image_index.stat()
        except OSError:
            return ()
        return index.st_ino, index.st_mtime_ns, index.st_size

    def receive(self, claim: Claim, guest: GuestSpec, *, live: bool = False) -> str:
        """Find what would keep the container from being made here, before the old one is stopped."""
        if not containers.find(self._podman, claim):
            self._plan(claim, guest)
        return ""

    def create(self, claim: Claim, guest: GuestSpec, *, keep_disks: bool = False, live: bool = False) -> None:
        if not containers.find(self._podman, claim):
            self._define(claim, self._plan(claim, guest))
        if guest.stopped or (container := self._inspect(claim)).has_run:
            return
        try:
            self._start(claim, container)
        except RequestError:
            self.destroy(claim)
            raise

    def destroy(self, claim: Claim, *, keep_disks: bool = False) -> None:
        if containers.find(self._podman, claim):
            self._podman.run("rm", "--force", "--time=0", "--volumes", "--ignore", name_of(claim))
        environment.remove_secrets(self._podman, name_of(claim))

    def start(self, claim: Claim) -> None:
        if not self._existing(claim).running:
            self._start(claim, self._inspect(claim))

    def stop(self, claim: Claim) -> None:
        if self._existing(claim).running:
            # The container has outlived any kill that is noted, and the stop may end it with the same exit code.
            _clear_oom_file(self._inspect(claim))
            grace_s = self.conf.shutdown_timeout
            self._podman.run("stop", f"--time={grace_s}", name_of(claim), grace_s=grace_s)

    def _plan(self, claim: Claim, guest: GuestSpec) -> _Plan:
        """Check the request, and only then fetch its image."""
        options, command = self.conf.podman, guest.config.command
        limits, variables = self._limits(claim), environment.split(guest.config.environment)
        if not all(map(environment.is_passable, command)):
            raise RequestError("a command must be Unicode text without NUL")
        ports.check_allowed(claim.ports, self._port_ranges)
        if not guest.stopped:
            ports.check_free(claim.ports)
        image = images.obtain(self._podman, guest.image, options.pull_timeout if options.pull else None)
        if not [*(image.config.entrypoint or ()), *(command or image.config.cmd or ()), ""][0]:
            raise RequestError(f"the container has no command: give one, or another image than {quoted(guest.image)}")
        flags = [
            f"--name={name_of(claim)}",
            f"--label={CLAIM_LABEL}={msgspec.json.encode(claim).decode()}",
            f"--label=roost.name={guest.name}",
            # Without the option, `_start` sets the same bit on podman, and the container inherits it.
            *([] if self._described().crun_under_apparmor else ["--security-opt=no-new-privileges"]),
            "--http-proxy=false",  # the agent's proxy settings may hold a password
            "--sdnotify=ignore",
            "--pull=never",
            "--log-driver=k8s-file",
            f"--log-opt=max-size={LOG_FILE_BYTES}",
            "--env-file=/dev/stdin",
            *([f"--network={options.network}"] if options.network else []),
            *(f"--publish={port.host}:{port.guest}/{port.protocol}" for port in claim.ports),
            *limits,
        ]
        return _Plan(flags, variables, image.id, command)

    def _define(self, claim: Claim, plan: _Plan) -> None:
        secrets = environment.store_secrets(self._podman, name_of(claim), plan.variables.secrets)
        # Only an id reaches `podman create`, which would read a name such as oci-archive:x as a path.
        arguments = (*plan.flags, *secrets, "--", plan.image_id, *plan.command)
        self._podman.run("create", *arguments, stdin=plan.variables.env_file)

    def _start(self, claim: Claim, container: Container) -> None:
        ports.check_free(claim.ports)
        _clear_oom_file(container)
        try:
            self._podman.start(
                container.name, cwd=container.oom_file.parent, no_new_privileges=not container.sets_no_new_privileges
            )
        except ProgramFailed as error:
            if _BAD_COMMAND.search(error.stderr):  # podman's message quotes the command, which may hold a secret
                raise RequestError("the container's command does not exist or is not executable") from None
            for fault, words in _REQUEST_FAULTS.items():
                if words.search(error.stderr):
                    raise RequestError(f"{fault} ({error.message})") from None
            if claim.resources.get(MEMORY_MB, 0) < _RUNTIME_MB:
                raise RequestError(f"the shape has too little memory to start a container ({error.message})") from None
            raise

    def _limits(self, claim: Claim) -> list[str]:
        amounts = claim.resources
        count, memory_mb = cpu_count(amounts), amounts.get(MEMORY_MB, 0)
        if not (count and memory_mb):
            raise RequestError("a container needs both CPUs and memory in its shape")
        if any(cell.page_size_kb for cell in claim.cells):
            raise RequestError("a container cannot have huge pages")
        allowed = cpus.all_cpus(claim, cpus.shared_cpus(this_machine(self.conf, NodeFacts()).facts.cells))
        limits = [
            f"--cpus={count}",
            f"--cpuset-cpus={cpus.as_list(allowed)}",
            f"--memory={memory_mb}m",
            f"--memory-swap={memory_mb}m",
        ]
        return [*limits, f"--cpuset-mems={cpus.as_list(c.cell for c in claim.cells)}"] if claim.cells else limits

    def _described(self) -> host.Host:
        self._host = found = self._host or host.describe(self._podman)
        return found

    def _images(self) -> images.Catalog | None:
        listing, version, now = self._listing, self.images_version(), time.monotonic()
        if not listing or listing.version != version or now - listing.made_at > _LISTING_AGE_S:
            self._listing = listing = _Listing(version, now, images.catalog(self._podman))
        return listing.catalog

    def _existing(self, claim: Claim) -> Guest:
        if found := containers.find(self._podman, claim):
            return found
        raise DriverError("the guest does not exist")

    def _inspect(self, claim: Claim) -> Container:
        if found := containers.inspect(self._podman, [claim]).get(claim.id):
            return found
        raise DriverError("the guest does not exist")


def _clear_oom_file(container: Container) -> None:
    try:
        container.oom_file.parent.mkdir(exist_ok=True)
        container.oom_file.unlink(missing_ok=True)
    except OSError as error:
        raise DriverError(f"cannot write in podman's store: {error.strerror}") from None
