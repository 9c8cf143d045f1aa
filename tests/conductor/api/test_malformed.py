"""Valid input with one part spoiled, for each RPC method and route: no crash, and a refusal holds nothing."""

import copy
import http.client
import json
import random
import re
import socket
from urllib.parse import urlsplit

import msgspec
import pytest
from msgspec import inspect as kinds

from roost.cli.client.conductor import Api
from roost.common import bus
from roost.common.context import Context
from roost.common.errors import InvalidInput, RoostError, TooLarge
from roost.common.instances import Sizing
from roost.conductor.api.app import all_routes
from tests.rig.ledger import new_id

pytestmark = pytest.mark.long

FLEET = {"nodes": [{"name": "A", "resources": {"VCPU": 64}}]}
JUNK = [
    None,
    True,
    -1,
    0,
    1.5,
    2**31,
    2**64,
    float("nan"),
    "",
    " ",
    "\0",
    "\ud800",
    "a\nb",
    "x" * 300,
    "%s{0}",
    [],
    [[]],
    {},
    {"": {}},
]
TRIES = 40


def example(kind, chance):
    """Plain data of about this type."""
    match kind:
        case kinds.Metadata():
            return example(kind.type, chance)
        case kinds.StructType():
            fields = [field for field in kind.fields if field.required or chance.random() < 0.3]
            return {field.name: example(field.type, chance) for field in fields}
        case kinds.UnionType():
            return example(kind.types[0], chance)
        case kinds.ListType() | kinds.VarTupleType():
            return [example(kind.item_type, chance)]
        case kinds.DictType():
            return {"1" if isinstance(kind.key_type, kinds.IntType) else "VCPU": example(kind.value_type, chance)}
        case kinds.EnumType():
            return chance.choice(list(kind.cls)).value
        case kinds.StrType():
            return new_id() if "0-9a-f" in (kind.pattern or "") else chance.choice(["A", "web", "VCPU"])
        case kinds.BoolType():
            return chance.random() < 0.5
    return 1


def spoiled(data, chance):
    data = copy.copy(data)
    if not isinstance(data, dict | list) or not data or chance.random() < 0.1:
        return chance.choice(JUNK)
    key = chance.choice(list(data) if isinstance(data, dict) else range(len(data)))
    if isinstance(data, dict) and chance.random() < 0.15:
        data[chance.choice([junk for junk in JUNK if isinstance(junk, str)])] = data.pop(key)
    else:
        data[key] = spoiled(data[key], chance)
    return data


def inputs(struct, seed):
    chance = random.Random(seed)
    return [spoiled(example(kinds.type_info(struct), chance), chance) for _ in range(TRIES)]


def claims_of(cloud):
    return cloud.services["scheduler"].core.loop.read(Context(), lambda cache: set(cache.claims))


@pytest.mark.parametrize("topic", [bus.SCHEDULER, bus.CONDUCTOR, bus.AGENT])
def test_rpc_methods(local_cloud, topic, caplog):
    cloud = local_cloud(FLEET)
    [endpoint] = cloud.bus.endpoints(topic)
    refused = 0
    for name in endpoint.names:
        for arguments in inputs(endpoint.arguments_of(name), name):
            before = claims_of(cloud) if topic == bus.SCHEDULER else None
            try:
                endpoint.dispatch(name, {}, arguments)
            except RoostError as error:
                assert type(error) is not RoostError, (name, arguments)
                assert before is None or claims_of(cloud) <= before, (name, arguments)
                refused += isinstance(error, InvalidInput)
    assert refused > len(endpoint.names)
    assert [record.getMessage() for record in caplog.records if record.exc_info] == []


def test_routes(local_cloud, caplog):
    cloud = local_cloud(FLEET)
    cloud.build("web", {"VCPU": 1})
    api = Api(cloud.url, cloud.token)
    for route in all_routes():
        path = re.sub(r"\{\w+\}", lambda match: "A" if match[0] == "{node}" else "web", route.path).split("/")[2:]
        for body in inputs(route.body, route.path) if route.body and not route.path.endswith("fix") else ():
            try:
                api.request(route.verb, path, body)
            except RoostError as error:
                assert error.status < 500, (route.path, body, error.message)
    assert [record.getMessage() for record in caplog.records if record.exc_info] == []


@pytest.mark.parametrize(
    ("target", "body", "headers", "status"),
    [
        ("/v1/instances", b"[" * 200_000, {}, 400),
        ("/v1/instances", b'{"name":' * 100_000, {}, 400),
        ("/v1/instances", b"\xff\xfe{", {}, 400),
        ("/v1/instances", b'{"name": "v", "resources": {"VCPU": 1' + b"0" * 9000 + b"}}", {}, 400),
        ("/v1/instances", b'{"name": "v", "resourses": {}}', {}, 400),
        ("/v1/instances", b"", {"Content-Length": str(2**30)}, 413),
        ("/v1/instances/%00%ff/stop", b"", {}, 400),
        ("/v1/instance-lookups", msgspec.json.encode({"instances": ["v"] * 1001}), {}, 400),
        ("/v1/nowhere", b"", {}, 404),
    ],
    ids=range(9),
)
def test_input_past_a_limit_is_refused_in_json(local_cloud, target, body, headers, status):
    cloud = local_cloud()
    connection = http.client.HTTPConnection(urlsplit(cloud.url).netloc, timeout=30)
    connection.request("POST", target, body, {"X-Auth-Token": cloud.token} | headers)
    answer = connection.getresponse()
    assert (answer.status, set(json.load(answer)["error"]) >= {"code", "message"}) == (status, True)


@pytest.mark.parametrize(
    ("framing", "status"),
    [
        (b'Transfer-Encoding: chunked\r\n\r\n11\r\n{"dry_run": true}\r\n0\r\n\r\n', 411),
        (b"Content-Length: 17\r\n\r\n", 400),
    ],
    ids=["in chunks", "cut off"],
)
def test_a_body_that_cannot_be_read_is_not_taken_for_an_empty_one(local_cloud, framing, status):
    cloud = local_cloud(FLEET)
    url = urlsplit(cloud.url)
    with socket.create_connection((url.hostname, url.port), timeout=30) as link:
        link.sendall(
            f"POST /v1/nodes/A/drain HTTP/1.1\r\nHost: a\r\nX-Auth-Token: {cloud.token}\r\n".encode() + framing
        )
        link.shutdown(socket.SHUT_WR)
        with http.client.HTTPResponse(link) as answer:
            answer.begin()
            assert (answer.status, cloud.scheduler.get_node(Context(), "A").state) == (status, "up")


@pytest.mark.parametrize(("field", "prefix"), [("extra_specs", "site:"), ("resources", "CUSTOM_")])
def test_a_shape_that_passes_a_limit_only_once_merged_is_not_stored(local_cloud, field, prefix):
    cloud = local_cloud(FLEET)
    first, second = ({f"{prefix}{half}{n}": 0 for n in range(200)} for half in "AB")
    shape = {"resources": {"VCPU": 1}, "extra_specs": {}}
    shape[field] |= first
    Api(cloud.url, cloud.token).request("POST", ["flavors"], {"name": "long", **shape})
    assert cloud.build("v1", flavor="long").state == "active"

    with pytest.raises(TooLarge, match=f"at most 256 {field}"):
        cloud.build("v2", flavor="long", **{field: second})
    with pytest.raises(TooLarge, match=f"at most 256 {field}"):
        cloud.conductor.resize_instance(Context(), "v1", Sizing(**{field: second}))
    assert [(each.name, each.state) for each in cloud.conductor.get_instances(Context())] == [("v1", "active")]


def test_no_route_that_changes_something_passes_over_an_unknown_field(local_cloud):
    cloud = local_cloud(FLEET)
    cloud.build("A", {"VCPU": 1})
    api = Api(cloud.url, cloud.token)
    for route in (each for each in all_routes() if each.verb != "GET"):
        path = re.sub(r"{\w+}", "A", route.path).split("/")[2:]
        with pytest.raises(InvalidInput, match="unknown field 'pretend'"):
            api.request(route.verb, path, {"pretend": True})
    assert (cloud.instance("A").state, api.get("nodes", "A")["state"]) == ("active", "up")
