"""Sets up logging from oslo.log's options, and refuses at start-up those that would fail at the first line."""

import importlib
import logging
import os
from collections.abc import Iterator

from oslo_config import cfg
from oslo_log import formatters, log

from roost.common import config
from roost.common.config.oslo_private import REPLIES_LOGGER
from roost.common.errors import InvalidInput
from roost.common.logs import PlainFormatter, without_passwords

_LINE = "%(asctime)s.%(msecs)03d %(levelname)s %(name)s %(message)s"
_QUIET_LIBRARIES = ["alembic=WARN", "eventlet.wsgi=WARN", "amqp=ERROR", f"{REPLIES_LOGGER}=WARN"]
_SOCKETS = {"use_journal": "/run/systemd/journal/socket", "use_syslog": "/dev/log"}
"""Where the C libraries send each line. If nothing is there, they drop it and report no error."""


def set_up_logging(conf: cfg.ConfigOpts, name: str) -> None:
    conf.set_default("default_log_levels", [*log.get_default_log_levels(), *_QUIET_LIBRARIES])
    conf.set_default("logging_default_format_string", _LINE)
    if not conf.log_config_append:  # which replaces all other options
        _choose_destinations(conf)
    try:
        log.setup(conf, name, fix_eventlet=False)
    except Exception as error:  # the file of log_config_append names code to import and run
        source = f" from {conf.log_config_append}" if conf.log_config_append else ""
        raise InvalidInput(f"cannot set up logging{source}: {_cause(error)}") from None
    for handler in _handlers():
        _prepare_formatter(conf, handler)


def check_journal_extra(conf: cfg.ConfigOpts) -> None:
    if conf.use_journal and not conf.log_config_append:
        try:
            importlib.import_module("systemd.journal")
        except ImportError:
            raise InvalidInput(
                "[DEFAULT] use_journal needs Roost's [journal] extra, which is compiled against libsystemd-dev. "
                "Without that option, systemd still sends a unit's log to the journal"
            ) from None


def _choose_destinations(conf: cfg.ConfigOpts) -> None:
    check_journal_extra(conf)
    has_destination = bool(conf.log_file or conf.log_dir)
    for option, path in _SOCKETS.items():
        if conf[option] and os.path.exists(path):
            has_destination = True
        elif conf[option]:
            config.note(conf, "DEFAULT", option, f"has no effect while {path} is missing")
    conf.set_default("use_stderr", not has_destination)
    if conf.publish_errors:
        # Its handler reads oslo's global configuration, which is empty, and so would send nothing.
        conf.set_override("publish_errors", False)
        config.note(conf, "DEFAULT", "publish_errors", "has no effect: Roost sends no log lines as notifications")


def _cause(error: BaseException) -> str:
    if isinstance(error, log.LogConfigError) and error.__context__:
        error = error.__context__
    return f"{error} is missing" if isinstance(error, KeyError) else without_passwords(error)


def _handlers() -> Iterator[logging.Handler]:
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            yield from logger.handlers


def _prepare_formatter(conf: cfg.ConfigOpts, handler: logging.Handler) -> None:
    if isinstance(handler.formatter, formatters.ContextFormatter):
        handler.formatter.conf = conf  # one that log_config_append names is given the global configuration
    # oslo.log's formatter is slower than a scheduling decision, and appends any active exception, unescaped.
    if type(handler.formatter) is formatters.ContextFormatter and conf.logging_default_format_string == _LINE:
        handler.setFormatter(PlainFormatter(_LINE, conf.log_date_format))
    try:
        handler.format(logging.LogRecord(__name__, logging.INFO, __file__, 0, "", (), None))
    except (ValueError, TypeError) as error:
        source = conf.log_config_append or "[DEFAULT] logging_default_format_string"
        raise InvalidInput(f"cannot set up logging: {source} gives a format that is not valid: {error}") from None
