"""Reads configuration files into an object that is passed to whatever needs it. There is no global one."""

import math
from collections.abc import Iterable, Sequence

from oslo_config import cfg
from oslo_log import log

from roost.common.errors import InvalidInput
from roost.common.options import SHARED, Options


def load(arguments: Sequence[str], option_sets: Iterable[Options] = (), *, search: bool = False) -> cfg.ConfigOpts:
    """Parse `--config-file` and its like. With `search`, /etc/roost is read when no file is named."""
    conf = cfg.ConfigOpts()
    log.register_options(conf)
    defaults: list[str] | None = None if search else []
    try:
        conf(list(arguments), project="roost", default_config_files=defaults, default_config_dirs=defaults)
    except (cfg.Error, OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot read the configuration: {error}") from None
    for options in (SHARED, *option_sets):
        register(conf, options)
    return conf


def register(conf: cfg.ConfigOpts, options: Options) -> None:
    """Add options and read each at once, so that a bad value stops start-up and not some later request."""
    for section, members in options.items():
        group = None if section == "DEFAULT" else section
        conf.register_opts(members, group=group)
        for option in members:
            try:
                value = (conf[group] if group else conf)[option.dest]
            except (cfg.Error, ValueError) as error:
                raise InvalidInput(f"[{section}] {option.name} is not valid: {error}") from None
            if isinstance(value, float) and not math.isfinite(value):
                raise InvalidInput(f"[{section}] {option.name} must be a finite number, not {value}")
