"""What Roost assumes of oslo's private parts. If one of these fails, oslo has changed: mend `oslo_private`."""

import sys

import oslo_messaging
from oslo_config import cfg

from roost.common.config import oslo_private


def test_a_parsed_file_gives_options_their_values_and_the_last_file_wins():
    conf = cfg.ConfigOpts()
    conf([], default_config_files=[], default_config_dirs=[])
    conf.register_opts([cfg.IntOpt("one"), cfg.MultiStrOpt("many")], "site")
    oslo_private.add_parsed_file(conf, "a.conf", {"site": {"one": ["1"], "many": ["a", "b"]}})
    oslo_private.add_parsed_file(conf, "b.conf", {"site": {"one": ["2"], "many": ["c"]}})
    assert (conf.site.one, conf.site.many) == (2, ["a", "b", "c"])


def test_the_rabbit_options_are_those_that_the_driver_reads():
    [option] = [each for each in oslo_private.rabbit_options() if each.name == "rabbit_qos_prefetch_count"]
    before = option.default
    cfg.set_defaults([option], rabbit_qos_prefetch_count=77)
    try:
        conf = cfg.ConfigOpts()
        oslo_messaging.get_rpc_transport(conf, "rabbit://127.0.0.1:1/")  # it connects only when it is used
        assert conf.oslo_messaging_rabbit.rabbit_qos_prefetch_count == 77
    finally:
        cfg.set_defaults([option], rabbit_qos_prefetch_count=before)


def test_the_driver_logs_under_this_name():
    oslo_private.rabbit_options()
    assert sys.modules["oslo_messaging._drivers.impl_rabbit"].LOG.name == oslo_private.RABBIT_LOGGER
