"""The shell of every daemon: logging, start-up, signals, reload and shutdown."""

import contextlib
import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import NoReturn, Protocol, TypeVar

from oslo_config import cfg

from roost.common import config
from roost.common.bus import Bus
from roost.common.daemon.log_setup import set_up_logging
from roost.common.daemon.systemd import Watchdog, notify
from roost.common.daemon.threads import spawn
from roost.common.errors import InvalidInput, RoostError, Unavailable
from roost.common.logs import event
from roost.common.messaging import OsloBus
from roost.common.options import Options
from roost.common.plugins import FAULTS

LOG = logging.getLogger(__name__)

T = TypeVar("T")

VALIDATE = "--validate-config"
DRAIN_S = 25.0
"""How long work in progress may take after SIGTERM. Unfinished work is stored, and resumes at the next start."""
START_GRACE_S = 2.0
"""How long SIGTERM waits for a start-up to end. One that takes longer is waiting for the broker or the database."""


class Service(Protocol):
    """The constructor checks the configuration and has no side effects."""

    def start(self) -> None:
        """Return once serving. Waits for a broker or database that is down."""

    def reload(self, conf: cfg.ConfigOpts) -> None:
        """Apply the options that can change at run time, or raise and change nothing."""

    def stop(self) -> None:
        """Finish the work in progress."""


S = TypeVar("S", bound=Service)


def run(
    name: str,
    options: Iterable[Options],
    create: Callable[[cfg.ConfigOpts, Bus], S],
    before_ready: Callable[[S], None] = lambda service: None,
) -> NoReturn:
    """Run a service as this process, configured by its command line.

    With `--validate-config` it only checks the configuration.
    """
    arguments = [argument for argument in sys.argv[1:] if argument != VALIDATE]
    if {"-h", "--help"} & set(arguments):
        print(f"{name} {VALIDATE} checks the configuration and exits.\n")

    def load() -> cfg.ConfigOpts:
        return config.load(arguments, options, search=True)

    try:
        conf = load()
        set_up_logging(conf, name)
        service = create(conf, OsloBus(conf))
        config.log_warnings(conf)
    except RoostError as error:
        print(f"{name}: {error.message}", file=sys.stderr)
        raise SystemExit(exit_status(error)) from None
    if VALIDATE in sys.argv:
        print(f"{name}: the configuration is valid")
        leave(0)
    gc.freeze()  # the libraries' objects last as long as the process, so no collection need walk them
    leave(supervise(name, service, load, lambda: before_ready(service)))


def supervise(
    name: str,
    service: Service,
    load: Callable[[], cfg.ConfigOpts],
    on_ready: Callable[[], None] = lambda: None,
) -> int:
    """Start the service, reload it on SIGHUP, and drain it on SIGTERM or SIGINT. Returns the exit status."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    failures: list[int] = []
    started, stopping = threading.Event(), threading.Event()
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno(), warn_on_full_buffer=False)

    def start() -> None:
        try:
            service.start()
            started.set()
            on_ready()
        except RoostError as error:
            event(LOG, f"{name} cannot start", logging.CRITICAL, cause=error.message)
            failures.append(exit_status(error))
        except FAULTS:
            LOG.exception("%s cannot start", name)
            failures.append(1)
        else:
            if not stopping.is_set():
                LOG.info("%s is ready", name)
                notify("READY=1")

    starter, watchdog = spawn(start), Watchdog()
    while not failures and not {signal.SIGTERM, signal.SIGINT}.intersection(signals):
        if signal.SIGHUP in signals and not starter.is_alive():
            signals.remove(signal.SIGHUP)
            _reload(name, service, load)
        watchdog.ping_if_due()
        wakeup_reader.settimeout(0.1 if starter.is_alive() or signals or failures else watchdog.pause_s)
        with contextlib.suppress(TimeoutError):
            wakeup_reader.recv(1024)
    signal.set_wakeup_fd(-1)
    wakeup_reader.close()
    wakeup_writer.close()
    if failures:
        return failures[0]
    stopping.set()
    notify("STOPPING=1")
    starter.join(START_GRACE_S)  # a service takes requests a little before its start-up ends
    if started.is_set():
        _drain(name, service)
    LOG.info("%s has stopped", name)
    return failures[0] if failures else 0


def leave(status: int) -> NoReturn:
    """End the process without waiting for library threads, which block while the broker is down."""
    logging.shutdown()
    sys.stdout.flush()
    os._exit(status)


def exit_status(error: RoostError) -> int:
    return 2 if isinstance(error, InvalidInput) else 1


def when_available(work: Callable[[], T], pause_s: float = 1.0) -> T:
    """Retry start-up work while a service that it needs is down. That service's `Outage` logs the cause."""
    while True:
        try:
            return work()
        except Unavailable:
            time.sleep(pause_s)


def _drain(name: str, service: Service) -> None:
    draining = spawn(service.stop)
    draining.join(DRAIN_S)
    if draining.is_alive():
        event(LOG, f"{name} leaves work unfinished", logging.WARNING, waited_s=DRAIN_S)


def _reload(name: str, service: Service, load: Callable[[], cfg.ConfigOpts]) -> None:
    notify("RELOADING=1")
    try:
        conf = load()
        service.reload(conf)
        config.log_warnings(conf)
    except RoostError as error:
        event(LOG, f"{name} keeps its old configuration", logging.ERROR, cause=error.message)
    except FAULTS:
        LOG.exception("%s keeps its old configuration", name)
    else:
        if not conf.log_config_append:  # whose file sets the levels
            logging.getLogger().setLevel(logging.DEBUG if conf.debug else logging.INFO)
        LOG.info("%s has reloaded its configuration", name)
    notify("READY=1")
