"""Every option, for oslo-config-generator. `make sample-config` writes etc/roost.conf.sample from it."""

from oslo_config import cfg

from roost.agent.drivers.base import Driver
from roost.cli.embedded import OPTIONS
from roost.common.options import SHARED
from roost.common.plugins import load_plugin, plugin_names


def list_options() -> list[tuple[str, list[cfg.Opt]]]:
    drivers = [load_plugin("roost.drivers", name, Driver, "setup.cfg") for name in plugin_names("roost.drivers")]
    sections: dict[str, dict[str, cfg.Opt]] = {}
    for options in (SHARED, *OPTIONS, *(driver.options for driver in drivers)):
        for section, members in options.items():
            sections.setdefault(section, {}).update({option.name: option for option in members})
    return [(section, list(members.values())) for section, members in sections.items()]
