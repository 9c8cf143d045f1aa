"""Gives a container its environment, with no value on a command line or in the environment of podman itself.

Podman reads an env file from a pipe. A value that does not fit on a line of that file becomes a podman secret, which
podman reads at each start, so it lasts as long as the container.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from roost.agent.drivers.base import RequestError
from roost.agent.drivers.podman.client import Podman

MAX_SECRETS = 32
"""Storing each secret takes one podman command."""

_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_MAX_LINE_BYTES = 65_000  # podman's limit is 64 KiB


class Environment(NamedTuple):
    env_file: bytes
    secrets: dict[str, bytes]


def split(variables: Mapping[str, str]) -> Environment:
    lines, secrets = [], {}
    for name, value in variables.items():
        if not _NAME.fullmatch(name):
            raise RequestError("a name in the environment may have only letters, digits, _, . and -")
        if not is_passable(value):
            raise RequestError("a value in the environment must be Unicode text without NUL")
        line = f"{name}={value}\n".encode()
        if "\n" in value or "\r" in value or (value and len(line) > _MAX_LINE_BYTES):
            secrets[name] = value.encode()
        elif len(line) > _MAX_LINE_BYTES:
            raise RequestError("a name in the environment is too long")
        else:
            lines.append(line)
    if len(secrets) > MAX_SECRETS:
        raise RequestError(f"at most {MAX_SECRETS} values in the environment may have line breaks")
    return Environment(b"".join(lines), secrets)


def is_passable(text: str) -> bool:
    """Whether a program can be given this text, as an argument or in a variable."""
    return not re.search("[\0\ud800-\udfff]", text)


def store_secrets(podman: Podman, container: str, secrets: Mapping[str, bytes]) -> list[str]:
    """Return the flags of `podman create` that use them."""
    if secrets:
        remove_secrets(podman, container)
    flags = []
    for number, (name, value) in enumerate(secrets.items()):
        podman.run("secret", "create", f"{container}-{number}", "-", stdin=value)
        # Podman would add the variable beside the image's of the same name.
        flags += [f"--unsetenv={name}", f"--secret={container}-{number},type=env,target={name}"]
    return flags


def remove_secrets(podman: Podman, container: str) -> None:
    names = podman.run("secret", "ls", "--format={{.Name}}").split()
    if own := [name for name in names if name.startswith(f"{container}-")]:
        podman.run("secret", "rm", *own)
