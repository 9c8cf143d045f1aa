"""The fleet page: static files that hold no data. The script fetches all of that from /v1, with the user's token."""

from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import PurePath
from typing import Any

import falcon

MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def add_page(app: falcon.App[Any, Any]) -> None:
    """Serve the page at `/` and its parts under `/web/`. Each file has its own route, so no path is ever parsed."""
    for path, file in _files_in(resources.files(__name__), "/web"):
        if media_type := MEDIA_TYPES.get(PurePath(file.name).suffix):
            app.add_route("/" if file.name == "index.html" else path, _File(file.read_bytes(), media_type))


def _files_in(folder: Traversable, path: str) -> Iterator[tuple[str, Traversable]]:
    for each in folder.iterdir():
        yield from _files_in(each, f"{path}/{each.name}") if each.is_dir() else [(f"{path}/{each.name}", each)]


class _File:
    def __init__(self, content: bytes, media_type: str) -> None:
        self._content = content
        self._media_type = media_type

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        response.set_headers(HEADERS)
        response.content_type = self._media_type
        response.data = self._content

    on_head = on_get
