"""Reads YAML with limits on size and depth, and explains common mistakes in its error messages."""

import re
from pathlib import Path
from typing import Any

import yaml

from roost.common.errors import InvalidInput, TooLarge, quoted
from roost.common.files.text import read_text

MAX_YAML_VALUES = 5_000_000
"""Counted with every alias expanded."""
MAX_YAML_DEPTH = 32

_KEPT_AS_TEXT = re.compile(
    r"[-+]?0[0-9_xb].*|[-+]?[0-9][0-9_]*:.*|[-+]?[0-9]+\.[0-9]+0|[0-9]{4}-.*|(?i:yes|no|on|off)", re.DOTALL
)
"""Scalars kept as text, since YAML 1.1 reads 010 as 8, 12:30 as 750, 1.10 as 1.1, and the zone `no` as false."""


def read_yaml(path: str | Path) -> Any:
    """The file as plain data. A duplicate key is an error, because one of its two values would be lost."""
    text = read_text(path)
    try:
        _check_size(text, path)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(f"{path}{line}: not valid YAML: {error.problem}{_likely_cause(text)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidInput(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None


class _Loader(yaml.CSafeLoader):
    def resolve(self, kind: type[yaml.Node], value: str | None, implicit: Any) -> Any:
        if value and _KEPT_AS_TEXT.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (LookupError, AttributeError, TypeError, OverflowError):  # as PyYAML fails on `!!bool maybe`
            problem = f"the value does not suit its tag {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                problem = _typo_in_braces(key.value) if node.flow_style and value.tag.endswith(":null") else None
                if key.value in seen:
                    problem = f"{quoted(key.value)} stands twice"
                if problem:
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _typo_in_braces(key: str) -> str | None:
    """Detect typos within braces: `total: 1,000` and `reserved:2` are valid YAML, but each makes a valueless key."""
    if key[:1].isdecimal():
        return f"a comma cuts off {quoted(key)}: write numbers as 1000 and 1.5"
    if re.search(r":\s?[0-9]", key):
        return f"{quoted(key)} needs a plain space after its colon"
    return None


def _check_size(text: str, path: str | Path) -> None:
    """Count from the parser's events, so that nothing is built from a file that exceeds the limits."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            total += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MAX_YAML_VALUES  # an alias within its own anchor would expand forever
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        if total > MAX_YAML_VALUES or len(opened) > MAX_YAML_DEPTH:
            raise TooLarge(f"{path} has over {MAX_YAML_VALUES} values or over {MAX_YAML_DEPTH} levels")


def _likely_cause(text: str) -> str:
    """A hint for causes that PyYAML's errors do not name, such as invisible whitespace or text pasted from the web."""
    causes = {
        r"^ *\t": "is indented with a tab: use spaces",
        r"(^ *|[:-])\xa0": "has a no-break space: use a plain one",
        r"[{\[].*: *[\w.-]+\{n\}": "has {n} within braces or brackets: put that name in quotes",
        r"^```": "is a Markdown fence: delete it",
    }
    for pattern, cause in causes.items():
        if found := re.search(pattern, text, re.MULTILINE):
            number = text.count("\n", 0, found.start()) + 1
            return f"; line {number} {cause}"
    return ""
