"""The commands, one module for each noun. A command imports what is heavy only when it runs."""

import sys

from roost.cli.parsing.parser import Parser, parser_for


def build_parser() -> Parser:
    return parser_for(sys.modules[__name__])
