"""Reads the manual's Markdown: its blocks, tables, anchors and command lines."""

import re
import shlex
import textwrap
from typing import NamedTuple

from tests.rig.needs import ROOT

PAGES = ["README.md", "CONTRIBUTING.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def text(page):
    return (ROOT / page).read_text()


def prose(page):
    return _BLOCK.sub("", text(page))


def blocks(page, *languages):
    return [textwrap.dedent(body) for language, body in _BLOCK.findall(text(page)) if language in languages]


def code_in(markdown):
    return re.findall(r"`([^`]+)`", markdown)


def section(page, heading):
    """What stands between a heading and the next."""
    return re.split(r"\n#+ ", prose(page).partition(f"# {heading}\n")[2])[0]


def rows(markdown, first_heading):
    """The cells of the table whose first column has this heading."""
    table = markdown.partition(f"| {first_heading} |")[2].partition("\n\n")[0]
    found = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    assert found, f"there is no table with the heading {first_heading}"
    return found


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def shell_blocks(page):
    return [body.replace("\\\n", " ") for body in blocks(page, "", "sh", "console")]


def commands_in(line):
    """The words of each `roost` command in a line. `roost pool list | show a` stands for two."""
    match = re.fullmatch(r"\s*(?:[$#] )?(?:\w+=\S+ +)*(?:\S*bin/)?roost (.*)", line)
    if not match:
        return []
    first, *others = (shlex.split(part, comments=True) for part in match[1].partition(" > ")[0].split(" | "))
    return [first, *(first[:1] + words for words in others)]


class Step(NamedTuple):
    command: str
    shown: str


def steps(page):
    """Each command after a `$`, with the output that is shown for it."""
    found = [step.partition("\n") for body in shell_blocks(page) for step in re.split(r"(?m)^\$ ", body)[1:]]
    return [Step(line, shown.strip()) for line, _, shown in found]


def transcript(page):
    """The steps that run `roost`, with each command as words."""
    return [(words, shown) for line, shown in steps(page) for words in commands_in(line)]


def shows(shown, printed):
    """Three dots stand for any text of a line, or on their own for any lines. Columns may have any width."""

    def lines(text):
        return [" ".join(line.split()) for line in text.strip().splitlines()]

    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n" for line in lines(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(printed))))


def block_with(page, word, language="sh"):
    [block] = [body for body in blocks(page, language) if word in body]
    return block


def sample_log(word):
    """The lines of the sample that has this word, as `brief` gives them."""
    return [brief(line) for line in block_with("docs/operations.md", word, "").splitlines() if line.startswith("... ")]


def brief(log_line):
    """Without what differs from run to run: time, ids, which of the nodes that are alike, users, causes, counts."""
    line = re.sub(r"^(\.\.\.|\S+ \S+ [A-Z]+) ", "", log_line)
    line = re.sub(r"[0-9a-f]{8}(\.\.\.|(-[0-9a-f]{4,12}){4})", "ID", line)
    line = re.sub(r"user=\S+", "user=", line)
    return re.sub(r'(node=cn|failures=|cause=)(-?\d+|".*")', r"\1", line)
