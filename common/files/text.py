"""Reads the files that people write, however their editor saved them."""

import codecs
from pathlib import Path

from roost.common.errors import InvalidInput, TooLarge

MAX_BYTES = 64 * 1024 * 1024


def read_bytes(path: str | Path, limit: int = MAX_BYTES) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise InvalidInput(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > limit:
        raise TooLarge(f"{path} is larger than the limit of {limit // 2**20} MiB")
    return data


def decode_text(data: bytes, source: str | Path) -> str:
    """UTF-8 with or without a mark, UTF-16 with one, or else Windows-1252. Every line ends in a newline."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InvalidInput(f"{source} is not a text file: save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | Path) -> str:
    return decode_text(read_bytes(path), path)
