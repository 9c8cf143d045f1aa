"""Parses configuration files as oslo.config does, however an editor saved them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from oslo_config import iniparser

from roost.common.errors import InvalidInput
from roost.common.files.text import decode_text, read_bytes

MAX_BYTES = 4 * 1024 * 1024

Sections = dict[str, dict[str, list[str]]]
"""Every value of each key, by section."""

_QUOTED = re.compile(r"""[^=:]*[=:]\s*("[^"]*"|'[^']*')""")
_COMMENT = re.compile(r"[ \t]#(?:[ \t]|$)")


@dataclass(frozen=True)
class ConfigFile:
    path: str
    sections: Sections
    """As in oslo.config, every section name but DEFAULT is in lower case."""


def read_config(path: str) -> ConfigFile:
    parser = _Parser()
    try:
        parser.parse(parser.without_comments(decode_text(read_bytes(Path(path).expanduser(), MAX_BYTES), path)))
    except iniparser.ParseError as error:
        # The line itself is left out, because it may hold a password.
        raise InvalidInput(f"{path}, line {parser.line}: {error.msg}") from None
    return ConfigFile(path, parser.sections)


class _Parser(iniparser.BaseParser):
    def __init__(self) -> None:
        self.sections: Sections = {}
        self.line = 0
        self._keys: dict[str, list[str]] | None = None

    def without_comments(self, text: str) -> Iterator[str]:
        """The lines without comments. A comment may also be indented, or follow a value as ` # words`."""
        for self.line, line in enumerate(text.split("\n"), 1):
            if line.lstrip().startswith(("#", ";")):
                continue
            if self._keys is None and line.strip() and not line.startswith("["):
                raise iniparser.ParseError("a section such as [DEFAULT] must come first", self.line, line)
            quoted = _QUOTED.match(line)
            comment = _COMMENT.search(line, quoted.end() if quoted else 0)
            yield line[: comment.start()] if comment else line

    def error_unexpected_continuation(self, line: str) -> NoReturn:
        raise iniparser.ParseError("only a line that continues a value may be indented", self.line, line)

    def new_section(self, section: str) -> None:
        name = section.strip()
        self._keys = self.sections.setdefault(name if name == "DEFAULT" else name.lower(), {})

    def assignment(self, key: str, value: list[str]) -> None:
        assert self._keys is not None
        self._keys.setdefault(key, []).append("\n".join(value).strip("\n"))
