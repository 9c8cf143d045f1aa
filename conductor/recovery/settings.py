"""The options of recovery."""

from typing import NamedTuple, Self

from oslo_config import cfg

from roost.common.errors import InvalidInput
from roost.common.options import Options

OPTIONS: Options = {
    "recovery": [
        cfg.BoolOpt(
            "enabled",
            default=False,
            help="Power off, fence and evacuate a node that is down, and start guests again after their host reboots.",
        ),
        cfg.StrOpt("fence_devices", help="A YAML file that gives each node's fence agent and its options."),
        cfg.BoolOpt(
            "restart_guests", help="Start guests again after their host reboots. By default, if recovery is enabled."
        ),
        cfg.BoolOpt(
            "local_disks",
            default=False,
            help="Also rebuild instances whose disks are on the dead node. They start afresh from their images.",
        ),
        cfg.IntOpt(
            "max_silent",
            default=5,
            min=1,
            help="The brake: no node is recovered if more than this many have fallen silent together.",
        ),
        cfg.FloatOpt(
            "together_within",
            default=600.0,
            min=0,
            help="Nodes have fallen silent together if they did so within this many seconds.",
        ),
        cfg.IntOpt("max_per_hour", default=10, min=1, help="How many nodes may be powered off in an hour."),
        cfg.FloatOpt(
            "settle_time",
            default=300.0,
            min=0,
            help="Seconds for which a conductor powers nothing off after it has started, or has been without its "
            "broker, its database or a scheduler, or after nodes for which the brake held have come back.",
        ),
        cfg.FloatOpt("fence_timeout", default=60.0, min=1, max=120, help="Seconds that a fence agent may take."),
    ]
}


class RecoverySettings(NamedTuple):
    enabled: bool
    restart_guests: bool
    local_disks: bool
    max_silent: int
    together_within: float
    max_per_hour: int
    settle_time: float
    fence_timeout: float

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> Self:
        section = conf.recovery
        if section.enabled and not section.fence_devices:
            advice = "to have only guests started after a reboot, set restart_guests in its place"
            raise InvalidInput(f"[recovery] enabled needs fence_devices; {advice}")
        settings = cls(*(section[name] for name in cls._fields))
        return settings._replace(restart_guests=section.enabled) if section.restart_guests is None else settings
