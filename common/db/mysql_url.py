"""The query parameters of a MySQL URL. PyMySQL raises Python's own errors for those that it cannot use."""

import configparser
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from roost.common.errors import InvalidInput, Unavailable

_FILES = ("ssl_ca", "ssl_cert", "ssl_key", "read_default_file")
_REFUSALS = (OSError, configparser.Error, AttributeError, NotImplementedError, TypeError, ValueError)


def for_pymysql(url: sa.URL) -> sa.URL:
    """For a URL as OpenStack's installers write it."""
    url = url.set(drivername="mysql+pymysql").difference_update_query(["plugin"])
    if url.query.get("charset") in ("utf8", "utf8mb3"):  # which lack the characters of four bytes
        url = url.update_query_dict({"charset": "utf8mb4"})
    # Given `ssl_verify_cert`, PyMySQL would drop `ssl_ca` as SQLAlchemy passes it, and trust the system's.
    if "ssl_ca" not in url.query or str(url.query.get("ssl_verify_cert")).lower() not in ("1", "true", "yes"):
        return url
    # An authority alone has the certificate verified, and its name too unless that is turned off.
    by_name = url.query.get("ssl_check_hostname") or ("true" if url.query.get("ssl_verify_identity") else "false")
    url = url.difference_update_query(["ssl_verify_cert", "ssl_verify_identity"])
    return url.update_query_dict({"ssl_check_hostname": str(by_name)})


def guard_parameters(engine: sa.Engine, name: str) -> None:
    """Raise `InvalidInput` now for a bad parameter, and `Unavailable` later if a file that one names goes away."""
    arguments, keywords = engine.dialect.create_connect_args(engine.url)
    try:
        engine.dialect.connect(*arguments, **{**keywords, "defer_connect": True})
    except _REFUSALS as error:
        raise InvalidInput(f"the address of {name} {_problem(engine.url, error)}") from None

    @sa.event.listens_for(engine, "do_connect")
    def connect(dialect: sa.Dialect, _: object, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        try:
            return dialect.connect(*arguments, **keywords)
        except _REFUSALS as error:
            raise Unavailable(f"the address of {name} {_problem(engine.url, error)}") from None


def _problem(url: sa.URL, error: Exception) -> str:
    """The text of the driver's error is left out where it could quote a password."""
    if isinstance(error, OSError):
        files = ", ".join(f"{key}={url.query[key]}" for key in _FILES if key in url.query)
        return f"leads to a certificate or key that cannot be loaded ({files}): {error.strerror}"
    if isinstance(error, configparser.Error):
        return f"names {url.query.get('read_default_file')}, which PyMySQL cannot parse as a file of options"
    if isinstance(error, UnicodeError):
        return "has a password, or names a file, with characters that PyMySQL cannot encode"
    if isinstance(error, AttributeError) and "charset" in url.query:
        return f"has a charset that PyMySQL does not know: {url.query['charset']}"
    return f"has a parameter that PyMySQL refuses: {error}"
