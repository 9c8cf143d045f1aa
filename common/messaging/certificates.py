"""Loads a client's TLS files at start-up. The libraries would first open them when they connect."""

import ssl
from collections.abc import Mapping
from typing import Any

from roost.common.errors import InvalidInput


def check_certificates(where: str, options: tuple[str, str, str], values: Mapping[str, Any]) -> None:
    """`options` are the names of the files with the authorities, the client's certificate and its key."""
    for option in options:
        try:
            if values[option]:
                open(values[option], "rb").close()
        except OSError as error:
            raise InvalidInput(f"{where} {option}: cannot read {values[option]}: {error.strerror}") from None
    authorities, certificate, key = (values[option] or None for option in options)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if authorities:
            context.load_verify_locations(authorities)
    except OSError:
        raise InvalidInput(f"{where} {options[0]}: {authorities} has no PEM certificate") from None
    try:
        if certificate:
            context.load_cert_chain(certificate, key, password=lambda: "")  # or OpenSSL would prompt for one
    except OSError:
        names = f"{options[1]} and {options[2]}"
        raise InvalidInput(f"{where} {names} must be a PEM certificate and its key, with no passphrase") from None
