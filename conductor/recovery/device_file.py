"""The file that gives each node's fence device. It holds passwords, so no message quotes a value."""

import logging
import os
import re
import shutil
import stat
from collections.abc import Mapping
from typing import Any, NamedTuple

from roost.common.errors import InvalidInput, TooLarge, quoted
from roost.common.files.yaml import read_yaml
from roost.common.logs import event

LOG = logging.getLogger("roost.conductor.recovery")

PASSWORDS = ("password", "passwd")
_USERS = ("username", "login")
_KEY = re.compile(r"[a-z][a-z0-9_-]{0,40}")
_SYSTEM_FOLDERS = ("/usr/sbin", "/usr/local/sbin")


class FenceDevice(NamedTuple):
    agent: str
    """The program's path."""
    options: Mapping[str, str]

    def __repr__(self) -> str:
        return f"FenceDevice({self.agent!r})"


def read_devices(path: str) -> dict[str, FenceDevice]:
    """By the name of the node."""
    try:
        data = read_yaml(path)
    except TooLarge:
        raise
    except InvalidInput as error:
        where, is_yaml, cause = error.message.partition(": not valid YAML")
        cause = re.sub(r"['\"].*['\"]", "a word", cause)
        advice = "; put each password, and each value with {node}, in quotes"
        raise InvalidInput(f"{where}{is_yaml}{cause}{advice}" if is_yaml else where) from None
    data = {str(key).lower(): value for key, value in data.items()} if isinstance(data, dict) else {}
    if data.keys() - {"defaults", "nodes"} or not (isinstance(nodes := data.get("nodes"), dict) and nodes):
        raise InvalidInput(
            f"{path} must be a map with `nodes`, which has a map for each node, and if wanted `defaults`"
        )
    if any(":" in str(name) for name in nodes):
        raise InvalidInput(f"{path} has a node with a colon in its name: a line may lack a space or an indent")
    if os.stat(path).st_mode & stat.S_IROTH:
        event(LOG, "any user can read the fence devices' passwords", logging.WARNING, file=path)
    defaults, programs = _options(data.get("defaults"), f"{path}: defaults"), dict[str, str]()
    devices, owners = {}, dict[tuple[object, ...], str]()
    for name, own in ((str(name), own) for name, own in nodes.items()):
        where = f"{path}: {quoted(name)}"
        options = defaults | _options(own, where)
        options = {k: v if k in PASSWORDS else v.replace("{node}", name) for k, v in options.items()}
        if not (agent := options.pop("agent", "")):
            raise InvalidInput(f"{where} has no agent, such as fence_ipmilan")
        if agent not in programs:
            programs[agent] = _program(agent, where)
        # Or one node's death would power another off, and its own guests would then run twice.
        address = sorted((key, value) for key, value in options.items() if not (is_secret(key) or key in _USERS))
        if (other := owners.setdefault((agent, *address), name)) != name:
            raise InvalidInput(f"{where} has the same device as {quoted(other)}: give each its own ip or plug")
        devices[name] = FenceDevice(programs[agent], options)
    return devices


def is_secret(key: str) -> bool:
    return any(word in key for word in ("pass", "secret", "token", "key", "kg", "community"))


def _options(data: Any, where: str) -> dict[str, str]:
    if not isinstance(data := {} if data is None else data, dict):
        raise InvalidInput(f"{where} must be a map of the fence agent's options")
    options = {}
    for written, value in data.items():
        if not _KEY.fullmatch(key := str(written).strip().lower()) or value is None:
            raise InvalidInput(f"{where} has an option with no value, or with a bad name; put each password in quotes")
        if key in ("action", "option"):
            raise InvalidInput(f"{where} must leave the action to Roost")
        if not isinstance(value, str if is_secret(key) else str | int | float) or not str(value).isprintable():
            raise InvalidInput(f"{where}: {key} must be one line of text; put it in quotes")
        options[key] = str(int(value) if isinstance(value, bool) else value)
    return options


def _program(agent: str, where: str) -> str:
    if not (found := shutil.which(agent, path=os.pathsep.join([*os.get_exec_path(), *_SYSTEM_FOLDERS]))):
        raise InvalidInput(f"{where}: there is no program {quoted(agent)}; Debian's are in the package fence-agents")
    return found
