"""Connects `NovaSync` and `NovaEndpoint` to a scheduler, and to Nova's own RPC transport."""

from typing import Any

import oslo_messaging
from oslo_config import cfg

from roost.common.daemon.threads import spawn
from roost.common.errors import InvalidInput
from roost.common.options import Options
from roost.sched.loop.scheduler import Scheduler
from roost.sched.nova.decision.calls import RequestReader
from roost.sched.nova.endpoint import NovaEndpoint
from roost.sched.nova.insight.methods import ServedNova
from roost.sched.nova.notifications import NovaNotifications
from roost.sched.nova.settings import read_nova_conf
from roost.sched.nova.sync.threads import NovaSync
from roost.sched.nova.transport import TOPIC, rpc_transport

OPTIONS: Options = {
    "nova": [
        cfg.MultiStrOpt(
            "config_file",
            default=[],
            help="nova-scheduler's nova.conf. With it, roost-scheduler also serves that Nova in place of "
            "nova-scheduler and Placement. Repeat it for several files.",
        ),
        cfg.FloatOpt(
            "refresh_interval", default=1.0, min=0.05, max=3600, help="Seconds between reads of Nova's databases."
        ),
    ]
}

HANDLER_THREADS = 64
"""Fewer than the loop's queue holds, so that Nova's calls wait and are not rejected as busy."""
DRAIN_S = 15.0


class Adapter:
    def __init__(self, conf: cfg.ConfigOpts, scheduler: Scheduler) -> None:
        nova = _nova_conf(conf)
        self._sync = NovaSync(nova, scheduler.loop, conf.nova.refresh_interval)
        self._transport = rpc_transport(nova)
        self._notifications = NovaNotifications(nova, conf.host)
        self._endpoint = NovaEndpoint(scheduler, self._sync, RequestReader(nova), self._notifications)
        target = oslo_messaging.Target(exchange=nova.control_exchange, topic=TOPIC, server=conf.host)
        self._server: Any = oslo_messaging.get_rpc_server(self._transport, target, [self._endpoint])
        self._serving = False

    def served(self) -> ServedNova:
        return ServedNova(self._sync, self._endpoint.reader)

    def start(self) -> None:
        self._sync.start()
        self._notifications.start()
        self._server.start(override_pool_size=HANDLER_THREADS)
        self._serving = True

    def reload(self, conf: cfg.ConfigOpts) -> None:
        """Reload filters, weighers and their options. The transport and the API database connection do not change."""
        if not any(conf.nova.config_file):
            raise InvalidInput("[nova] config_file can be taken away only by a restart")
        nova = _nova_conf(conf)
        self._endpoint.reader, self._sync.conf = RequestReader(nova), nova

    def stop(self) -> None:
        def drain() -> None:
            self._server.stop()
            self._server.wait()
            self._transport.cleanup()

        if self._serving:
            spawn(drain).join(DRAIN_S)  # oslo.messaging never finishes stopping while the broker is down
            self._notifications.stop()
        self._sync.stop()


def adapter_for(conf: cfg.ConfigOpts, scheduler: Scheduler) -> Adapter | None:
    return Adapter(conf, scheduler) if any(conf.nova.config_file) else None


def _nova_conf(conf: cfg.ConfigOpts) -> cfg.ConfigOpts:
    return read_nova_conf(list(filter(None, conf.nova.config_file)), conf.scheduler.strategy)
