"""What an owner gives a guest, and what a driver says about it."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta

from roost.common.wire import Text, Value, View

MAX_CONFIG_BYTES = 65_536
"""The limit on each of the user data, the SSH keys, the command and the environment, in UTF-8."""
MAX_LOG_BYTES = 262_144
MAX_ADDRESSES = 32
MAX_PORTS = 100
MAX_IMAGES = 1000
"""A node that has more does not list them."""

Port = Annotated[int, Meta(ge=1, le=65535)]


class PublishedPort(Value, frozen=True):
    """A port of the node that leads to a port of a container."""

    host: Port
    guest: Port
    protocol: Literal["tcp", "udp"] = "tcp"

    @property
    def on_host(self) -> str:
        """What two containers on one node cannot share."""
        return f"{self.host}/{self.protocol}"

    def lies_in(self, ranges: Iterable[tuple[int, int]]) -> bool:
        return any(first <= self.host <= last for first, last in ranges)


Ports = Annotated[tuple[PublishedPort, ...], Meta(max_length=MAX_PORTS)]


class Setting(StrEnum):
    """What an instance may ask of a driver beyond a shape and an image. A node lists those that its driver honours."""

    USER_DATA = "user_data"
    SSH_KEYS = "ssh_keys"
    COMMAND = "command"
    ENVIRONMENT = "environment"
    RECREATE = "recreate"
    """A guest that cannot move may be made again on another node."""


class Firmware(StrEnum):
    BIOS = "bios"
    UEFI = "uefi"
    SECURE_BOOT = "secure-boot"


class GuestConfig(Value, frozen=True):
    """It holds secrets. Only the conductor's database, the orders that create a guest, and the guest may have it."""

    user_data: str = ""
    ssh_keys: tuple[str, ...] = ()
    """Public keys, each as one line of an `authorized_keys` file."""
    command: tuple[str, ...] = ()
    """Replaces the image's command. The image's entry point stays."""
    environment: dict[str, str] = {}

    @property
    def settings(self) -> tuple[Setting, ...]:
        return tuple(Setting(name) for name in self.__struct_fields__ if getattr(self, name))

    def __repr__(self) -> str:
        return f"GuestConfig({', '.join(self.settings)})"


class GuestStatus(Value, frozen=True):
    """What a driver knows of a guest, other than whether it runs."""

    addresses: Annotated[tuple[Text, ...], Meta(max_length=MAX_ADDRESSES)] = ()
    """IP addresses, without a prefix length."""
    exit_code: int | None = None
    """The exit code of a container that has ended."""
    out_of_memory: bool = False
    """The kernel ended it for going past its memory limit."""
    host_rebooted: bool = False
    """It is stopped, and has neither run nor had an order since its host booted. The agent sets this."""


def log_text(data: bytes) -> str:
    """The end of a log, of at most `MAX_LOG_BYTES` in UTF-8. The mark for a byte that is not UTF-8 takes three."""
    return data.decode(errors="replace").encode()[-MAX_LOG_BYTES:].decode(errors="ignore")


class ImageView(View, frozen=True):
    name: str
    aliases: list[str]
    """The other names that find it."""
    kinds: list[str]
    """What the nodes that have it run."""
    node_count: int
    nodes: list[str]
    """The names of the nodes that have it. Only admins get them."""
