"""A client for the Placement protocol, for use from several threads."""

import http.client
import queue
from typing import Any, TypeVar

import msgspec

from roost.cli.client.endpoint import ApiEndpoint
from roost.common import wire
from roost.common.errors import Conflict, Forbidden, InvalidInput, NotFound, Unavailable

T = TypeVar("T")

OLDEST = 28
LATEST = 39


class _Version(msgspec.Struct):
    max_version: str


class _Versions(msgspec.Struct):
    versions: tuple[_Version]


class _Fault(msgspec.Struct):
    detail: str


class _Faults(msgspec.Struct):
    errors: list[_Fault]


class PlacementClient:
    """A refusal of one request is a `NotFound` or a `Conflict`. Any other error would recur with the next."""

    def __init__(self, remote: ApiEndpoint) -> None:
        self.url = remote.url
        self.version = 0
        self._remote = remote
        self._idle: queue.SimpleQueue[http.client.HTTPConnection] = queue.SimpleQueue()

    def negotiate(self) -> None:
        try:
            newest = int(self.get("/", _Versions).versions[0].max_version.removeprefix("1."))
        except (ValueError, NotFound, Conflict):
            raise Unavailable(f"{self.url} does not speak Placement's protocol") from None
        if newest < OLDEST:
            raise Unavailable(f"{self.url} stops at microversion 1.{newest}, and 1.{OLDEST} is needed")
        self.version = min(newest, LATEST)

    def get(self, path: str, kind: type[T]) -> T:
        try:
            return wire.decode(self.send("GET", path), kind, f"its answer to GET {path}")
        except InvalidInput as error:
            raise Unavailable(f"{self.url} does not speak Placement's protocol: {error.message}") from None

    def send(self, verb: str, path: str, body: object = None, version: int | None = None) -> bytes:
        headers = {
            "X-Auth-Token": self._remote.token,
            "OpenStack-API-Version": f"placement 1.{version or self.version}",
            "Accept": "application/json",
            "Content-Type": "application/json",
        }
        data = None if body is None else msgspec.json.encode(body)
        status, text = self._exchange(verb, self._remote.prefix + path, data, headers)
        if status < 300:
            return text
        try:
            detail = " ".join(" ".join(fault.detail for fault in _decode_faults(text).errors).split())[:400]
        except msgspec.DecodeError:
            detail = http.client.responses.get(status, "")
        if status in (401, 403):
            raise Forbidden(f"{self.url} does not let {self._remote.token_name} {verb} {path}: {detail}")
        if 400 <= status < 500:
            raise (NotFound if status == 404 else Conflict)(f"{verb} {path}: {detail}")
        raise Unavailable(f"{self.url} answers {status} to {verb} {path}: {detail}")

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def _exchange(self, *request: Any) -> tuple[int, bytes]:
        try:
            connection = self._idle.get_nowait()
        except queue.Empty:
            connection = self._remote.connect()
        while True:
            was_open = connection.sock is not None
            try:
                connection.request(*request)
                response = connection.getresponse()
                answer = response.status, response.read()
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                # The server may have closed an idle connection. A new one is not tried twice.
                if not was_open or isinstance(error, TimeoutError):
                    raise Unavailable(f"cannot reach {self.url}: {error}") from None
            else:
                self._idle.put(connection)
                return answer


_decode_faults = msgspec.json.Decoder(_Faults).decode
