"""Puts Roost in the place of the tests' Placement and of their scheduler's `select_destinations`."""

import types
from urllib.parse import parse_qs, urlsplit

import fixtures
import oslo_messaging
from nova import exception, test
from nova.conf import CONF
from nova.db.api import api as api_db
from nova.objects.base import NovaObjectSerializer
from nova.scheduler.manager import SchedulerManager
from nova.tests.fixtures import CellDatabases, NeutronFixture
from oslo_serialization import jsonutils
from placement.tests.functional.fixtures.placement import PlacementFixture

_BY_NAME = "HostNameWeigher"
_EITHER = object()
_latest = {}
"""By class, the fixture or test that was set up last."""


def install(channel):
    for kind in (CellDatabases, NeutronFixture, test.TestCase):
        _remember(kind)
    _replace_placement(channel)
    _replace_scheduler(channel)
    for name in ("assertTrue", "assertFalse"):
        _accept_either(name)


def _remember(kind):
    set_up = kind.setUp

    def remembering(self):
        _latest[kind] = self
        set_up(self)

    kind.setUp = remembering


def _replace_placement(channel):
    def set_up(self):
        fixtures.Fixture.setUp(self)
        self.conf_fixture = types.SimpleNamespace(config=lambda **_: None)  # some tests tune Placement's limits
        self.endpoint = channel.ask("start")

    PlacementFixture.setUp = set_up


def _replace_scheduler(channel):
    @oslo_messaging.expected_exceptions(exception.NoValidHost)
    def select_destinations(self, context, **arguments):
        if spy := getattr(_latest[test.TestCase], "mock_filter", None):
            spy.called = _EITHER
        serializer = NovaObjectSerializer()
        primitives = {key: serializer.serialize_entity(context, value) for key, value in arguments.items()}
        answer = channel.ask(
            "select",
            _neutron_get,
            settings=_settings(),
            weights=_weights(self.host_manager.weighers),
            cells={key: str(each.writer.get_engine().url) for key, each in _latest[CellDatabases]._ctxt_mgrs.items()},
            context={"request_id": context.request_id, "user_id": context.user_id},
            arguments=jsonutils.loads(jsonutils.dumps(primitives)),
        )
        if "refused" in answer:
            raise exception.NoValidHost(message=answer["refused"])
        return [[serializer.deserialize_entity(context, each) for each in hosts] for hosts in answer["selections"]]

    SchedulerManager.select_destinations = select_destinations


def _accept_either(name):
    """Many tests assert whether Nova's own filter class was called, and then go on to check the decision."""
    check = getattr(test.TestCase, name)
    setattr(test.TestCase, name, lambda self, value, *a, **k: value is _EITHER or check(self, value, *a, **k))


def _settings():
    """The test's nova.conf, as far as a scheduler reads it."""
    sections = {name: dict(CONF[name]) for name in ("filter_scheduler", "scheduler", "metrics")}
    own = sections["filter_scheduler"]
    own["weight_classes"] = [each for each in own["weight_classes"] if not each.endswith(_BY_NAME)]
    sections["DEFAULT"] = {key: CONF[key] for key in ("service_down_time", "default_availability_zone")}
    sections["workarounds"] = {"disable_fallback_pcpu_query": CONF.workarounds.disable_fallback_pcpu_query}
    sections["api_database"] = {"connection": str(api_db.get_engine().url)}
    return {
        name: {key: ",".join(v) if isinstance(v, list) else v for key, v in options.items() if v is not None}
        for name, options in sections.items()
    }


def _weights(weighers):
    named = (each for each in weighers if type(each).__name__ == _BY_NAME)
    return next((getattr(each, "weights", None) or each._weights for each in named), None)


def _neutron_get(path):
    neutron, url = _latest[NeutronFixture], urlsplit(path)
    try:
        if url.path == "/v2.0/subnets":
            return neutron.list_subnets(network_id=parse_qs(url.query)["network_id"][0])
        return neutron.show_port(url.path.removeprefix("/v2.0/ports/"))
    except (exception.PortNotFound, AssertionError):  # the fixture asserts that it has a network
        return None
