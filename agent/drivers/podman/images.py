"""The images in podman's store: lists them, finds one by name, and pulls one."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from roost.agent.drivers.base import RequestError
from roost.agent.drivers.podman.client import Podman
from roost.agent.drivers.subprocesses import ProgramFailed
from roost.common.errors import quoted
from roost.common.guests import MAX_IMAGES

Catalog = dict[str, tuple[str, ...]]

_NAME = re.compile(r"(\w[\w.-]*(:\d+)?/)?\w[\w.-]*(/\w[\w.-]*)*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?", re.ASCII)
_MAX_NAME = 255
# Podman would read these as a path or an id.
_NOT_IN_A_REGISTRY = re.compile(
    r"(atomic|containers-storage|dir|docker-archive|docker-daemon|oci|oci-archive|ostree|sif|tarball|sha256):.*"
    r"|[0-9a-f]{12,64}"
)
_STORE_FAULT = re.compile("no space left on device|disk quota exceeded|read-only file system|input/output error")


class _Listed(msgspec.Struct, rename="pascal"):
    id: str
    names: list[str] | None = None
    digest: str = ""
    repo_digests: list[str] | None = None


class _Registries(msgspec.Struct):
    aliases: dict[str, str] = {}


class _Config(msgspec.Struct, rename="pascal"):
    cmd: list[str] | None = None
    entrypoint: list[str] | None = None
    env: list[str] | None = None


class StoredImage(msgspec.Struct, rename="pascal"):
    id: str
    config: _Config = msgspec.field(default_factory=_Config)


def catalog(podman: Podman) -> Catalog | None:
    """Each image's full names, or else its id, with the other names that find it. None if there are too many."""
    found: Catalog = {}
    short_names = _short_names()
    for image in {each.id: each for each in podman.ask(list[_Listed], "images")}.values():  # it comes once for each tag
        digests = sorted({each.rpartition("@")[2] for each in (image.digest, *(image.repo_digests or ())) if each})
        for name in [name for name in image.names or () if _is_name(name)] or [image.id]:
            others = [*_spellings(name, digests, short_names), f"sha256:{image.id}"]
            found[name] = tuple(other for other in dict.fromkeys(others) if other != name and _is_name(other))
    return dict(sorted(found.items())) if len(found) <= MAX_IMAGES else None


def obtain(podman: Podman, name: str, pull_timeout_s: float | None) -> StoredImage:
    """Find an image in the store. Given a time for it, pull one that is missing."""
    if not name:
        raise RequestError("a container needs an image")
    if not _is_name(name):
        raise RequestError(f"{quoted(name)} is not the name of a container image")
    image = _find(podman, name)
    if not image and pull_timeout_s and not _NOT_IN_A_REGISTRY.fullmatch(name):
        image = _find(podman, _pull(Podman(pull_timeout_s), name))
    if not image:
        raise RequestError(f"the image {quoted(name)} is not in the node's store")
    # Podman would fill in such a variable from its own environment, which is the agent's.
    if any("=" not in variable for variable in image.config.env or ()):
        raise RequestError(f"the image {quoted(name)} is malformed: it has an environment variable with no value")
    return image


def _is_name(text: str) -> bool:
    return len(text) <= _MAX_NAME and bool(_NAME.fullmatch(text))


def _spellings(name: str, digests: list[str], short_names: dict[str, list[str]]) -> Iterator[str]:
    """Podman finds an image by any end of its repository's path. The scheduler matches a digest after any name."""
    if not (match := re.fullmatch(r"(.+/[^:@]+)(:[^@]+)?(@.+)?", name)):
        return
    parts, tag = match[1].split("/"), match[2]
    repositories = [*("/".join(parts[start:]) for start in range(len(parts))), *short_names.get(match[1], ())]
    if parts[:-1] == ["docker.io", "library"]:
        repositories.append(f"docker.io/{parts[-1]}")
    for repository in repositories:
        if tag:
            yield repository + tag
        if tag == ":latest":
            yield repository
    for digest in digests:
        yield f"{match[1]}@{digest}"


def _short_names() -> dict[str, list[str]]:
    """By repository, its `[aliases]` in registries.conf, which no podman command prints."""
    folders = (Path("/etc/containers"), Path(os.path.expanduser("~/.config/containers")))
    patterns = ("registries.conf", "registries.conf.d/*.conf")
    paths = [path for folder in folders for pattern in patterns for path in folder.glob(pattern)]
    found: dict[str, list[str]] = {}
    for path in [*paths, Path(os.environ.get("CONTAINERS_REGISTRIES_CONF", os.devnull))]:
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):  # podman itself reports a bad file
            for short_name, repository in msgspec.toml.decode(path.read_bytes(), type=_Registries).aliases.items():
                found.setdefault(repository, []).append(short_name)
    return found


def _find(podman: Podman, name: str) -> StoredImage | None:
    try:
        return next(iter(podman.inspect(list[StoredImage], "image", name)), None)
    except ProgramFailed as error:
        if not error.stderr:
            raise
        # It fails in the same way for a name that it cannot parse as for a broken store. This fails only for the store.
        podman.run("images", "--quiet")
        return None


def _pull(podman: Podman, name: str) -> str:
    """Return the image's id. The prefix docker:// would make podman pass over its search registries."""
    try:
        return podman.run("pull", "--quiet", "--", name).strip()
    except ProgramFailed as error:
        if _STORE_FAULT.search(error.stderr):
            raise
        # The request chooses the registry, so one that is down or slow must not count against the node.
        raise RequestError(f"the pull of the image {quoted(name)} {error.cause}") from None
