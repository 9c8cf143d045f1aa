"""A server's URL and token as a user gave them, checked before anything is sent."""

import http.client
import ssl
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from roost.common.errors import InvalidInput, quoted

TIMEOUT_S = 300


class ApiEndpoint:
    """`url_name` and `token_name` say in errors where each came from. No error shows a password or the token."""

    def __init__(self, url: str, url_name: str, token: str, token_name: str, ca_file: str | None = None) -> None:
        self.url, self.token, self.token_name = url.strip().rstrip("/"), token.strip(), token_name
        if not (self.token and self.token.isascii() and self.token.isprintable()):
            raise InvalidInput(f"set {token_name} to a token")
        if "@" in url:
            raise InvalidInput(f"{url_name} cannot hold a user or a password; the token goes in {token_name}")
        try:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or not self.url.isascii():
                raise ValueError(url)
            parts.hostname.encode("idna")  # or an empty or overlong label would fail only when it is looked up
            kind = http.client.HTTPConnection if parts.scheme == "http" else _secure(ca_file)
            self.connect: Callable[[], http.client.HTTPConnection] = partial(
                kind, parts.hostname, parts.port, timeout=TIMEOUT_S
            )
            self.connect()
        except (ValueError, http.client.InvalidURL):
            raise InvalidInput(f"{url_name} must be like http://HOST:PORT, not {quoted(url)}") from None
        self.prefix = parts.path


def _secure(ca_file: str | None) -> Callable[..., http.client.HTTPConnection]:
    try:
        return partial(http.client.HTTPSConnection, context=ssl.create_default_context(cafile=ca_file))
    except OSError as error:
        raise InvalidInput(f"cannot read the certificates in {ca_file}: {error.strerror}") from None
