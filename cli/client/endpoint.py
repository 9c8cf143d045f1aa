"""An HTTP API's URL and token as a user gave them, and the connections to it."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from roost.common.errors import InvalidInput, Unavailable, quoted

TIMEOUT_S = 300
MAX_IDLE_CONNECTIONS = 32


class ApiEndpoint:
    """Thread-safe. `url_name` and `token_name` name each value's source in errors. No error shows a secret."""

    def __init__(self, url: str, url_name: str, token: str, token_name: str, ca_file: str | None = None) -> None:
        import ssl  # these two would slow down `roost --help`

        import urllib3

        self.url, self._token, self.token_name = url.strip().rstrip("/"), token.strip(), token_name
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise InvalidInput(f"set {token_name} to a token")
        if "@" in url:
            raise InvalidInput(f"{url_name} cannot hold a user or a password; the token goes in {token_name}")
        try:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or not self.url.isascii() or " " in self.url:
                raise ValueError(url)
            parts.hostname.encode("idna")  # or an empty or overlong label would fail only when it is looked up
            tls = {"ssl_context": ssl.create_default_context(cafile=ca_file)} if parts.scheme == "https" else {}
            self._pool = urllib3.connection_from_url(self.url, timeout=TIMEOUT_S, maxsize=MAX_IDLE_CONNECTIONS, **tls)
        except OSError as error:
            raise InvalidInput(f"cannot read the certificates in {ca_file}: {error.strerror}") from None
        except ValueError:
            raise InvalidInput(f"{url_name} must be like http://HOST:PORT, not {quoted(url)}") from None
        self._prefix = parts.path

    def send(self, verb: str, path: str, body: bytes | None, headers: Mapping[str, str] = {}) -> tuple[int, bytes]:
        """The answer's status and body. Raises `Unavailable`, with only the root cause, if there is no answer."""
        import urllib3

        headers = {"X-Auth-Token": self._token, "Content-Type": "application/json", **headers}
        try:
            # No retry, since a write may have been applied. urllib3 replaces a connection that was closed while idle.
            response = self._pool.urlopen(verb, self._prefix + path, body, headers, retries=False, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            cause: BaseException = error
            while inner := cause.__cause__ or cause.__context__:
                cause = inner
            raise Unavailable(str(cause)) from None
        return response.status, response.data

    def close(self) -> None:
        self._pool.close()
