"""Reads a nova.conf as Nova does: where Roost's default for an option differs, Nova's default applies."""

from collections.abc import Sequence

from oslo_config import cfg

from roost.common import config
from roost.common.config.ini import ConfigFile, read_config
from roost.common.config.oslo_private import rabbit_options
from roost.common.errors import InvalidInput
from roost.common.messaging.oslo_bus import PREFETCH
from roost.common.options import Options
from roost.sched.decision import policy

_NOVAS_OWN: Options = {
    "DEFAULT": [
        cfg.StrOpt("servicegroup_driver", default="db"),
        cfg.BoolOpt("allow_resize_to_same_host", default=False),
    ],
    "api_database": [cfg.StrOpt("connection", secret=True)],
    "scheduler": [
        cfg.BoolOpt("query_placement_for_routed_network_aggregates", default=False),
        cfg.IntOpt("discover_hosts_in_cells_interval", default=-1),
    ],
    "upgrade_levels": [cfg.StrOpt("scheduler")],
    "oslo_messaging_rabbit": rabbit_options(),
}


def read_nova_conf(paths: Sequence[str], strategy: str = "spread") -> cfg.ConfigOpts:
    """`strategy` is passed in, because it is Roost's own option and a nova.conf does not have it."""
    return nova_conf_of([read_config(path) for path in paths], strategy)


def nova_conf_of(files: Sequence[ConfigFile], strategy: str) -> cfg.ConfigOpts:
    conf, paths = config.from_files(files, [_NOVAS_OWN, *policy.OPTIONS]), [file.path for file in files]
    conf.set_default("service_down_time", 60.0)
    for queues in ("rabbit_quorum_queue", "rabbit_transient_quorum_queue"):
        conf.set_default(queues, False, "oslo_messaging_rabbit")
    # Nova's default of no limit would let one frozen scheduler withhold every call from its peers.
    conf.set_default("rabbit_qos_prefetch_count", PREFETCH, "oslo_messaging_rabbit")
    conf.set_override("strategy", strategy, "scheduler")
    # nova-api has applied these two before a request arrives.
    conf.set_override("default_schedule_zone", None)
    conf.set_override("alias", [], "pci")
    if not conf.api_database.connection:
        raise InvalidInput(f"{', '.join(paths)}: [api_database] connection is not set; name nova-scheduler's own file")
    if conf.servicegroup_driver != "db":
        raise InvalidInput(f"{', '.join(paths)}: servicegroup_driver must be db, as Roost reads heartbeats there")
    return conf
