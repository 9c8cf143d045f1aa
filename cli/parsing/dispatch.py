"""Runs one command line, and turns its outcome into an exit status: 0 done, 1 refused or failed, 2 bad input."""

import os
import sys
from collections.abc import Sequence

from roost.cli.output import warn
from roost.cli.parsing.parser import Parser
from roost.common.errors import InvalidInput, RoostError


def run(parser: Parser, words: Sequence[str]) -> int:
    try:
        args = parser.parse(words)
        status: int | None = args.handler(args)
        sys.stdout.flush()
    except RoostError as error:
        advice = f"; {error.kwargs['advice']}" if "advice" in error.kwargs else ""
        warn(error.message + advice)
        return 2 if isinstance(error, InvalidInput) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status or 0
