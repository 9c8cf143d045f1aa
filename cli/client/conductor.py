"""The command's client for the conductor's HTTP API."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from roost.cli.client.endpoint import ApiEndpoint
from roost.cli.client.waiting import WaitLine, is_settled
from roost.cli.output import Row
from roost.common.chunks import chunks
from roost.common.errors import InvalidInput, Unavailable, by_code

PAGE = 1000
LATENESS = 0.1
"""A long wait is polled less often, and so lasts this share longer than it needs to."""


class Api:
    """By default it uses `ROOST_URL` and `ROOST_TOKEN`, or else `OS_TOKEN`. It raises the conductor's own errors."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        source = "ROOST_TOKEN" if token or os.environ.get("ROOST_TOKEN") is not None else "OS_TOKEN"
        url, token = url or os.environ.get("ROOST_URL", ""), token or os.environ.get(source, "")
        if not url.strip() or not token.strip():
            raise InvalidInput("set ROOST_URL and ROOST_TOKEN; after `roost up --state-dir DIR`, run `. DIR/env`")
        self._endpoint = ApiEndpoint(url, "ROOST_URL", token, source)

    def get(self, *path: str, **query: object) -> Any:
        return self.request("GET", path, query=query)

    def post(self, *path: str, body: object = None) -> Any:
        return self.request("POST", path, body)

    def delete(self, *path: str) -> Any:
        return self.request("DELETE", path)

    def get_all(self, *path: str, **query: object) -> list[Any]:
        return list(self.each(*path, query=query))

    def each(self, *path: str, query: Mapping[str, object] = {}, ordered_by: str = "id") -> Iterator[Any]:
        """The rows of a listing, fetched a page at a time."""
        yield from (page := self.get(*path, **query))
        while len(page) == PAGE:
            yield from (page := self.get(*path, **query, marker=page[-1][ordered_by]))

    def look_up(self, ids: Sequence[str]) -> list[Any]:
        """Fetch instances by id, omitting any that do not exist."""
        return [row for some in chunks(ids) for row in self.post("instance-lookups", body={"instances": some})]

    def await_instances(self, ids: Sequence[str], settled: Callable[[Row], bool] = is_settled) -> list[Row]:
        """Wait until each instance is settled or gone, and return the ones that still exist."""
        latest: dict[str, Row] = {}
        waiting, pause_s = list(ids), 0.02 + len(ids) / 1000  # poll less often for more instances
        line, start = WaitLine(len(ids)), time.monotonic()
        try:
            while waiting:
                found = self.look_up(waiting)
                line.clear()  # `settled` may print.
                latest |= {row["id"]: row for row in found if settled(row)}
                busy = [row for row in found if row["id"] not in latest]
                if waiting := [row["id"] for row in busy]:
                    line.show(busy)
                    time.sleep(min(max(pause_s, LATENESS * (time.monotonic() - start)), 1.0))
        finally:
            line.clear()
        return [latest[key] for key in ids if key in latest]

    def request(
        self, verb: str, path: Sequence[str], body: object = None, query: dict[str, object] | None = None
    ) -> Any:
        if not all(path) or any("/" in part for part in path):
            raise InvalidInput("a name cannot be empty or have a slash; an id works in place of a name")
        target = "/v1/" + "/".join(quote(part, safe="", errors="replace") for part in path)
        data = None if body is None else json.dumps(body).encode()
        try:
            status, text = self._endpoint.send(verb, f"{target}?{urlencode(query)}" if query else target, data)
        except Unavailable as error:
            message = f"cannot reach the conductor at {self._endpoint.url}: {error.message}"
            advice = "check ROOST_URL, and that `roost up` or roost-conductor is running"
            raise Unavailable(message, advice=advice) from None
        try:
            answer = json.loads(text) if text else None
            if status < 300:
                return answer
            details = dict(answer["error"])  # type: ignore[index]
            # These prefixes name parts of the HTTP request, which mean nothing to someone who typed a command.
            message = str(details.pop("message")).removeprefix("the body: ").removeprefix("the URL: ")
            raised = by_code(details.pop("code"))(message, **details)
        except (ValueError, KeyError, TypeError):
            raise Unavailable(f"{self._endpoint.url} is not a Roost conductor: it answers {status}") from None
        raise raised
