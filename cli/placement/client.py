"""A client for the Placement protocol, for use from several threads."""

import http.client
from typing import TypeVar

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


class _Error(msgspec.Struct):
    detail: str


class _Errors(msgspec.Struct):
    errors: list[_Error]


class PlacementClient:
    """`NotFound` and `Conflict` concern only one request. Any other error would also fail the requests after it."""

    def __init__(self, endpoint: ApiEndpoint) -> None:
        self.url = endpoint.url
        self.version = 0
        self._endpoint = endpoint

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
        headers = {"OpenStack-API-Version": f"placement 1.{version or self.version}", "Accept": "application/json"}
        data = None if body is None else msgspec.json.encode(body)
        try:
            status, text = self._endpoint.send(verb, path, data, headers)
        except Unavailable as error:
            raise Unavailable(f"cannot reach {self.url}: {error.message}") from None
        if status < 300:
            return text
        try:
            detail = " ".join(" ".join(each.detail for each in _decode_errors(text).errors).split())[:400]
        except msgspec.DecodeError:
            detail = http.client.responses.get(status, "")
        if status in (401, 403):
            raise Forbidden(f"{self.url} does not let {self._endpoint.token_name} {verb} {path}: {detail}")
        if 400 <= status < 500:
            raise (NotFound if status == 404 else Conflict)(f"{verb} {path}: {detail}")
        raise Unavailable(f"{self.url} answers {status} to {verb} {path}: {detail}")

    def close(self) -> None:
        self._endpoint.close()


_decode_errors = msgspec.json.Decoder(_Errors).decode
