"""The command's client for the conductor's HTTP API."""

import http.client
import json
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from roost.cli.waiting import WaitLine
from roost.common.chunks import chunks
from roost.common.errors import InvalidInput, Unavailable, by_code, quoted

PAGE = 1000
TIMEOUT_S = 300


class Api:
    """By default it uses `ROOST_URL` and `ROOST_TOKEN`. A failure is raised as the conductor's own error."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._url = (url or os.environ.get("ROOST_URL", "")).strip()
        self._token = (token or os.environ.get("ROOST_TOKEN", "")).strip()
        if not self._url or not self._token:
            raise InvalidInput("set ROOST_URL and ROOST_TOKEN; after `roost up --state-dir DIR`, run `. DIR/env`")
        if not (self._token.isascii() and self._token.isprintable()):
            raise InvalidInput("ROOST_TOKEN has characters that no token has")
        try:
            parts = urlsplit(self._url)
            connect: Callable[..., http.client.HTTPConnection] = {
                "http": http.client.HTTPConnection,
                "https": http.client.HTTPSConnection,
            }[parts.scheme]
            self._connect = partial(connect, parts.hostname or "", parts.port, timeout=TIMEOUT_S)
            self._connect()
        except (KeyError, ValueError, http.client.InvalidURL):
            raise InvalidInput(f"ROOST_URL must be like http://127.0.0.1:8774, not {quoted(self._url)}") from None
        self._prefix = parts.path.rstrip("/") + "/v1/"

    def get(self, *path: str, **query: object) -> Any:
        return self.request("GET", path, query=query)

    def post(self, *path: str, body: object = None) -> Any:
        return self.request("POST", path, body)

    def delete(self, *path: str) -> Any:
        return self.request("DELETE", path)

    def get_all(self, *path: str) -> list[Any]:
        """Every page of a listing."""
        rows: list[Any] = self.get(*path)
        page = rows
        while len(page) == PAGE:
            page = self.get(*path, marker=page[-1]["id"])
            rows = rows + page
        return rows

    def await_instances(self, ids: Sequence[str], settled: Callable[[Any], bool]) -> list[Any]:
        """Wait until each instance is settled or gone, and return those that are left."""
        latest: dict[str, Any] = {}
        waiting, pause = list(ids), min(0.02 + len(ids) / 1000, 1.0)  # a look costs the conductor more for more
        line = WaitLine(len(ids))
        try:
            while waiting:
                found = self._look_up(waiting)
                line.clear()  # `settled` may print.
                latest |= {row["id"]: row for row in found if settled(row)}
                busy = [row for row in found if row["id"] not in latest]
                if waiting := [row["id"] for row in busy]:
                    line.show(busy)
                    time.sleep(pause)
                    pause = min(pause * 1.5, 1.0)
        finally:
            line.clear()
        return [latest[key] for key in ids if key in latest]

    def _look_up(self, ids: Sequence[str]) -> list[Any]:
        return [row for some in chunks(ids) for row in self.post("instance-lookups", body={"instances": some})]

    def request(
        self, verb: str, path: Sequence[str], body: object = None, query: dict[str, object] | None = None
    ) -> Any:
        if not all(path) or any("/" in part for part in path):
            raise InvalidInput("a name cannot be empty or have a slash; an id works in place of a name")
        target = self._prefix + "/".join(quote(part, safe="", errors="replace") for part in path)
        headers = {"X-Auth-Token": self._token, "Content-Type": "application/json"}
        connection = self._connect()
        try:
            data = None if body is None else json.dumps(body)
            connection.request(verb, f"{target}?{urlencode(query)}" if query else target, data, headers)
            response = connection.getresponse()
            text = response.read()
        except (OSError, http.client.HTTPException) as error:
            advice = "check ROOST_URL, and that `roost up` or roost-conductor is running"
            raise Unavailable(f"cannot reach the conductor at {self._url}: {error}", advice=advice) from None
        finally:
            connection.close()
        try:
            answer = json.loads(text) if text else None
            if response.status < 300:
                return answer
            details = dict(answer["error"])  # type: ignore[index]
            # Someone who typed a command knows of no body and no URL.
            message = str(details.pop("message")).removeprefix("the body: ").removeprefix("the URL: ")
            failure = by_code(details.pop("code"))(message, **details)
        except (ValueError, KeyError, TypeError):
            raise Unavailable(f"{self._url} is not a Roost conductor: it answers {response.status}") from None
        raise failure
