"""Every option, for oslo-config-generator. `make sample-config` writes etc/roost.conf.sample from it."""

from typing import Any

from oslo_config import cfg

from roost.agent.drivers.base import Driver
from roost.agent.resources import ResourcePlugin, plugins
from roost.cli.local.cloud import OPTIONS
from roost.common.options import SHARED, Options
from roost.common.plugins import load_plugin, plugin_names


def list_options() -> list[tuple[str, list[cfg.Opt]]]:
    sections: dict[str, dict[str, cfg.Opt]] = {}
    for options in (
        SHARED,
        *OPTIONS,
        *_plugin_options("roost.drivers", Driver),
        *_plugin_options(plugins.NAMESPACE, ResourcePlugin),
    ):
        for section, members in options.items():
            sections.setdefault(section, {}).update({option.name: option for option in members})
    return [(section, list(members.values())) for section, members in sections.items()]


def _plugin_options(namespace: str, base: type[Any]) -> list[Options]:
    return [load_plugin(namespace, name, base, "setup.cfg").options for name in plugin_names(namespace)]
