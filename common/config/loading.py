"""Reads configuration files into an object that is passed to whatever needs it. There is no global one."""

import argparse
import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from oslo_config import cfg
from oslo_log import log

from roost.common.config.ini import ConfigFile, read_config
from roost.common.config.oslo_private import add_parsed_file
from roost.common.config.typos import ineffective_options
from roost.common.errors import InvalidInput
from roost.common.logs import event
from roost.common.options import SHARED, Options

LOG = logging.getLogger(__name__)

_INDENTED_SETTING = re.compile(r"\n(\w+\s*=|\[\w+\])")
_REFERENCE = re.compile(r"\$\$|\\\$|\$(\w+)|\$\{(\w+)\}")


class _Configuration(cfg.ConfigOpts):
    """Remembers its files and its options, so that a message can name the file and the key."""

    def __init__(self) -> None:
        self.files_read: list[ConfigFile] = []
        self.options_known: dict[str, dict[str, cfg.Opt]] = {}
        self.notes_made: list[str] = []
        super().__init__()

    def register_opt(self, opt: cfg.Opt, group: Any = None, *args: Any, **kwargs: Any) -> Any:
        self.options_known.setdefault(getattr(group, "name", group) or "DEFAULT", {})[opt.dest] = opt
        return super().register_opt(opt, group, *args, **kwargs)


def load(arguments: Sequence[str], option_sets: Iterable[Options] = (), *, search: bool = False) -> cfg.ConfigOpts:
    """Parse `--config-file` and oslo's other flags. With `search`, /etc/roost is read when no file is named."""
    paths, others = _paths(arguments, search)
    return from_files(map(read_config, paths), option_sets, others)


def files_of(conf: cfg.ConfigOpts) -> list[ConfigFile]:
    """The files as they were when they were read."""
    return conf.files_read if isinstance(conf, _Configuration) else []


def from_files(
    files: Iterable[ConfigFile], option_sets: Iterable[Options], flags: Sequence[str] = ()
) -> cfg.ConfigOpts:
    conf = _Configuration()
    log.register_options(conf)
    conf(list(flags), project="roost", default_config_files=[], default_config_dirs=[])
    for options in (SHARED, *option_sets):
        _add(conf, options)
    conf.files_read = list(files)
    _substitute_unregistered(conf)
    for file in conf.files_read:
        add_parsed_file(conf, file.path, file.sections)
    conf.set_override("config_file", [file.path.replace("$", "$$") for file in conf.files_read])
    check(conf)
    return conf


def check(conf: cfg.ConfigOpts) -> None:
    """Read every option, including those that libraries registered, and raise `InvalidInput` for a bad value."""
    if isinstance(conf, _Configuration):
        _check(conf, {section: list(members.values()) for section, members in conf.options_known.items()})


def register(conf: cfg.ConfigOpts, options: Options) -> None:
    """Add options and read each at once, so that a bad value stops start-up and not some later request."""
    _add(conf, options)
    _check(conf, options)


def note(conf: cfg.ConfigOpts, section: str, key: str, remark: str) -> None:
    """Add a warning about an option's value. `remark` follows the option's name."""
    if isinstance(conf, _Configuration):
        conf.notes_made.append(f"{_origin(conf, section, conf.options_known[section][key])} {remark}")


def warnings(conf: cfg.ConfigOpts) -> list[str]:
    """Options that are set but are deprecated or have no effect. Call it after drivers and plug-ins register theirs."""
    if not isinstance(conf, _Configuration):
        return []
    known = {section: dict.fromkeys(members, "") for section, members in conf.options_known.items()}
    for section, members in conf.options_known.items():
        for option in members.values():
            for old_section, old_key in _current_and_old_names(section, option)[1:]:
                known.setdefault(old_section, {}).setdefault(old_key, f"[{section}] {option.dest}")
    return list(
        dict.fromkeys(
            [*(warning for file in conf.files_read for warning in ineffective_options(file, known)), *conf.notes_made]
        )
    )


def log_warnings(conf: cfg.ConfigOpts) -> None:
    for warning in warnings(conf):
        event(LOG, "check the configuration", logging.WARNING, problem=warning)


class _FileArguments(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidInput(message)


def _paths(arguments: Sequence[str], search: bool) -> tuple[list[str], list[str]]:
    """The files to read, in order of rising precedence, and the remaining arguments."""
    parser = _FileArguments(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-file", dest="sources", action="append", type=lambda path: (path, False), default=[])
    parser.add_argument("--config-dir", dest="sources", action="append", type=lambda path: (path, True))
    parsed, others = parser.parse_known_args(arguments)
    sources: list[tuple[str, bool]] = parsed.sources
    named = {is_folder for _, is_folder in sources}
    if search and True not in named:
        sources = [*((path, True) for path in cfg.find_config_dirs("roost")), *sources]
    if search and False not in named:
        sources = [*((path, False) for path in cfg.find_config_files("roost")), *sources]
    return [path for source, is_folder in sources for path in (_files_in(source) if is_folder else [source])], others


def _files_in(folder: str) -> list[str]:
    try:
        paths = Path(folder).expanduser().iterdir()
        return sorted(str(path) for path in paths if path.suffix == ".conf" and not path.name.startswith("."))
    except OSError as error:
        raise InvalidInput(f"cannot read the folder {folder}: {error.strerror}") from None


def _substitute_unregistered(conf: _Configuration) -> None:
    """Substitute each `$key` that the files set but this process has no option for, such as Nova's `$my_ip`."""
    stated = {
        (section, key): values[-1]
        for file in conf.files_read
        for section, keys in file.sections.items()
        for key, values in keys.items()
    }

    def resolved(section: str, text: str) -> str:
        def value_of(reference: re.Match[str]) -> str:
            key = reference[1] or reference[2]
            for where in (section, "DEFAULT"):
                if key in conf.options_known.get(where, ()):
                    break
                if (where, key) in stated:
                    return stated[where, key]
            return reference[0]

        return _REFERENCE.sub(value_of, text)

    for file in conf.files_read:
        for section, keys in file.sections.items():
            for values in keys.values():
                values[:] = [resolved(section, value) for value in values]


def _add(conf: cfg.ConfigOpts, options: Options) -> None:
    for section, members in options.items():
        conf.register_opts(members, group=None if section == "DEFAULT" else section)


def _check(conf: cfg.ConfigOpts, options: Options) -> None:
    with _oslo_silent():
        for section, members in options.items():
            for option in members:
                _check_and_normalise(conf, section, option)


def _check_and_normalise(conf: cfg.ConfigOpts, section: str, option: cfg.Opt) -> None:
    group = None if section == "DEFAULT" else section
    try:
        value = (conf[group] if group else conf)[option.dest]
    except (cfg.Error, ValueError, RecursionError) as error:
        raise InvalidInput(f"{_origin(conf, section, option)} is not valid: {_cause(error, option)}") from None
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInput(f"{_origin(conf, section, option)} must be a finite number, not {value}")
    if isinstance(value, str) and _INDENTED_SETTING.search(value):
        raise InvalidInput(f"{_origin(conf, section, option)} runs on into the lines below it: do not indent them")
    if value is None and option.default is not None and not isinstance(option.default, str):
        conf.set_override(option.dest, option.default, group)  # a number that was left blank
    elif isinstance(option, cfg.ListOpt) and value and all(isinstance(item, str) for item in value):
        items = [line for item in value for line in item.split("\n") if line]
        if items != value:
            conf.set_override(option.dest, [item.replace("$", "$$") for item in items], group)


def _cause(error: BaseException, option: cfg.Opt) -> str:
    if option.secret:
        return "write $$ for each $"
    if isinstance(error, cfg.NoSuchOptError) and error.__context__:
        error = error.__context__  # oslo.config reports any bad value in [DEFAULT] as a missing option
    return "it refers to itself" if isinstance(error, RecursionError) else str(error).rpartition("is not valid: ")[2]


@contextmanager
def _oslo_silent() -> Iterator[None]:
    """Mute oslo.config's deprecation warnings, which come before logging is set up and do not name the file."""
    logger = logging.getLogger(cfg.__name__)
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def _current_and_old_names(section: str, option: cfg.Opt) -> list[tuple[str, str]]:
    old = ((each.group or section, (each.name or option.dest).replace("-", "_")) for each in option.deprecated_opts)
    return [(section, option.dest), *old]


def _origin(conf: cfg.ConfigOpts, section: str, option: cfg.Opt) -> str:
    """The file and the key that give an option its value."""
    for file in reversed(conf.files_read) if isinstance(conf, _Configuration) else ():
        for where, key in _current_and_old_names(section, option):
            if key in file.sections.get(where, ()):
                return f"{file.path}: [{where}] {key}"
    return f"[{section}] {option.dest}"
