"""`/healthcheck` and `/metrics`, in front of a daemon's WSGI application. Neither needs a token."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from roost.common.errors import RoostError

Application = Callable[..., Iterable[bytes]]
Check = Callable[[], object]
"""Raises `RoostError` if the daemon cannot do its job."""


def monitored(application: Application, registry: CollectorRegistry, checks: Mapping[str, Check]) -> Application:
    ProcessCollector(registry=registry)

    def serve(environ: dict[str, Any], start_response: Callable[..., object]) -> Iterable[bytes]:
        path, verb = environ.get("PATH_INFO"), environ["REQUEST_METHOD"]
        if path not in ("/healthcheck", "/metrics") or verb not in ("GET", "HEAD"):
            return application(environ, start_response)
        if path == "/metrics":
            status, kind, body = "200 OK", CONTENT_TYPE_LATEST, generate_latest(registry)
        else:
            failing = [name for name, check in checks.items() if not _passes(check)]
            status, kind = "503 Service Unavailable" if failing else "200 OK", "application/json"
            body = json.dumps({"healthy": not failing, "failing": failing}).encode()
        start_response(status, [("Content-Type", kind), ("Content-Length", str(len(body)))])
        return [body if verb == "GET" else b""]

    return serve


def _passes(check: Check) -> bool:
    # The error names hosts and users, so it is kept out of the reply and appears only in the log.
    try:
        check()
    except RoostError:
        return False
    return True
