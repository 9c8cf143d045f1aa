"""Reads the files that people write, however their editor saved them."""

from pathlib import Path

from bs4 import UnicodeDammit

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
    """Decode by the byte-order mark, or else as UTF-8, or else as Windows-1252. CRLF and CR become LF."""
    # Latin-1 takes the five bytes that Windows-1252 lacks. Without it the library would guess an encoding by
    # statistics, and a wrong guess changes a password silently.
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup
    if text is None or "\0" in text:
        raise InvalidInput(f"{source} is not a text file: save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | Path) -> str:
    return decode_text(read_bytes(path), path)
