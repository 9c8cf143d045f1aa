"""Runs ClusterLabs' fence agents. They get their options on standard input, so no password is on a command line."""

import contextlib
import os
import signal
import subprocess
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from roost.common.errors import Conflict
from roost.conductor.recovery.device_file import PASSWORDS, FenceDevice, is_secret

_ON, _OFF = 0, 2
"""The exit statuses of the action `status`. A program that rejects its arguments may end with 2 as well."""
_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")


class FenceAgents:
    """Each method raises `Conflict`, with the cause, unless the device has given a clear answer."""

    def __init__(self, devices: Mapping[str, FenceDevice], timeout_s: float) -> None:
        self.devices, self._timeout_s = devices, timeout_s

    def is_on(self, node: str) -> bool:
        status, output = self._run(node, "status")
        if status == _ON or (status == _OFF and "OFF" in output):
            return status == _ON
        raise self._failure(node, f"cannot read the power: {_last_words(status, output)}")

    def power_off(self, node: str) -> None:
        """Returns once a second call has read back that the node is off."""
        status, output = self._run(node, "off")
        if status:
            raise self._failure(node, f"cannot power it off: {_last_words(status, output)}")
        if self.is_on(node):
            raise self._failure(node, "says that the node is still on")

    def _run(self, node: str, action: str) -> tuple[int, str]:
        device = self.devices[node]
        options, environment = dict(device.options), {k: os.environ[k] for k in _INHERITED if k in os.environ}
        environment["PYTHONWARNINGS"] = "ignore"  # they would stand among the causes of a failure
        if '"ipmitool_path"' in self._call(node, {"action": "metadata"}, environment)[1]:
            _keep_password_from_ipmitool(options, environment)
        status, output = self._call(node, options | {"action": action}, environment)
        # An agent quotes the whole line of an option that it does not know, such as a misspelt password.
        for key, value in sorted(device.options.items(), key=lambda item: -len(item[1])):
            output = output.replace(f"{key}={_line_value(value)}", f"{key}=***")
            output = output.replace(value, "***") if value and is_secret(key) else output
        return status, output

    def _call(self, node: str, options: Mapping[str, str], environment: Mapping[str, str]) -> tuple[int, str]:
        lines = "".join(f"{key}={_line_value(value)}\n" for key, value in options.items()).encode()
        program, pipe = self.devices[node].agent, subprocess.PIPE
        try:
            process = subprocess.Popen(
                [program], stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment, start_new_session=True
            )
        except OSError as error:
            raise self._failure(node, f"cannot be run: {error.strerror}") from None
        with process:
            try:
                output = process.communicate(lines, self._timeout_s)[0]
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with what it has started, which could act later
                raise self._failure(node, f"did not finish within {self._timeout_s:g} s") from None
        return process.returncode, output.decode(errors="replace")

    def _failure(self, node: str, what: str) -> Conflict:
        return Conflict(f"{Path(self.devices[node].agent).name} {what}")


def _keep_password_from_ipmitool(options: dict[str, str], environment: dict[str, str]) -> None:
    """The IPMI agents would put it on ipmitool's command line, so they run `roost-ipmitool` in its place."""
    for key in options.keys() & PASSWORDS:
        environment["IPMI_PASSWORD"] = options.pop(key)
        environment["ROOST_IPMITOOL"] = options.pop("ipmitool-path", options.get("ipmitool_path", "/usr/bin/ipmitool"))
        options["ipmitool_path"] = str(Path(sysconfig.get_path("scripts"), "roost-ipmitool"))


def _line_value(value: str) -> str:
    """An agent strips spaces from a line, and then one pair of quotes from its value."""
    return f'"{value}"' if value != value.strip() or value.startswith('"') else value


def _last_words(status: int, output: str) -> str:
    """Each line begins with a time and a level."""
    lines = [line.partition(": ")[2] or line for line in map(str.strip, output.splitlines()) if line]
    causes = [line for line in dict.fromkeys(lines) if not line.startswith("Please use")]
    return "; ".join(causes[-3:])[:500] or f"exit status {status}"
