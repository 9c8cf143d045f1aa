"""Every route of the conductor, for every role."""

import http.client
import re
from contextlib import closing

import pytest
import sqlalchemy as sa

from roost.cli.client.conductor import Api
from roost.common.context import Role
from roost.common.errors import Forbidden, NotAuthenticated, NotFound, RoostError
from roost.common.http.tokens import TOKENS, Tokens
from roost.conductor.api.app import all_routes

FLEET = {"nodes": [{"name": "A", "resources": {"VCPU": 8}}]}

# Stated apart from the routes' own declarations. Whatever is not listed is for admins.
READERS = (
    r"GET /v1/(instances|flavors|groups|events|images|quotas?|queue|usage)\b.*(?<!/log)(?<!/config)"
    r"|POST /v1/(instance-lookups|explain)|GET /v1/(caller|instance-search)|GET /v1/nova(/servers/.*/explain)?"
)
MEMBERS = r"(POST|DELETE) /v1/(instances|groups)\b.*|GET /v1/instances/.*/(log|config)"
AUDITORS = r"GET .*(?<!/power)|POST /v1/(capacity|losses|nova/server-lookups)"


def roles_of(route):
    line = f"{route.verb} {route.path}"
    if re.fullmatch(READERS, line):
        return set(Role)
    if re.fullmatch(MEMBERS, line):
        return {Role.MEMBER, Role.ADMIN}
    return {Role.AUDITOR, Role.ADMIN} if re.fullmatch(AUDITORS, line) else {Role.ADMIN}


def api_for(cloud, role, project="default"):
    return Api(cloud.url, Tokens(cloud.database).create(f"{role} of {project}", role, project))


def outcome(api, route, name="nothing"):
    body = {"immovable": True} if route.path.endswith("/mark") else None
    try:
        api.request(route.verb, re.sub(r"\{\w+\}", name, route.path).split("/")[2:], body)
    except RoostError as error:
        return type(error)
    return None


def test_each_route_admits_only_its_roles(local_cloud):
    cloud = local_cloud(FLEET)
    callers = {role: api_for(cloud, role) for role in Role}
    for route in all_routes():
        assert outcome(Api(cloud.url, "guess"), route) is NotAuthenticated, route.path
        admitted = {role for role in Role if outcome(callers[role], route, "default") is not Forbidden}
        assert admitted == roles_of(route), f"{route.verb} {route.path}"


def test_an_auditor_gets_what_an_admin_does_from_every_route_that_reads(local_cloud):
    cloud = local_cloud(FLEET)
    api_for(cloud, Role.MEMBER, "one").post("instances", body={"name": "A", "resources": {"VCPU": 1}})
    cloud.settled("A")
    auditor, admin = api_for(cloud, Role.AUDITOR), api_for(cloud, Role.ADMIN)
    for route in all_routes():
        if route.verb == "GET" and Role.AUDITOR in roles_of(route):
            assert outcome(auditor, route, "A") is outcome(admin, route, "A"), route.path
    assert [each["project"] for each in auditor.get("instances")] == ["one"]
    assert (auditor.get("audit")["differences"], auditor.get("trash")["unasked"]) == ([], admin.get("trash")["unasked"])


def test_a_member_acts_only_within_its_project(local_cloud):
    cloud = local_cloud(FLEET)
    owner, other = api_for(cloud, Role.MEMBER, "one"), api_for(cloud, Role.MEMBER, "two")
    [secret] = owner.post("instances", body={"name": "secret", "resources": {"VCPU": 1}})
    group = owner.post("groups", body={"name": "secret", "policy": "affinity"})
    cloud.settled(secret["id"])

    for route in all_routes():
        if "{instance}" in route.path or "{group}" in route.path:
            for name in ("secret", secret["id"], group["id"]):
                assert outcome(other, route, name) is NotFound, f"{route.verb} {route.path}"
    assert [other.get(listing) for listing in ("instances", "instance-search", "groups", "events")] == [[]] * 4
    assert other.post("instance-lookups", body={"instances": ["secret", secret["id"]]}) == []
    with pytest.raises(RoostError, match="no group"):
        other.post("instances", body={"name": "v", "resources": {"VCPU": 1}, "group": group["id"]})
    with pytest.raises(Forbidden):
        other.post("instances", body={"name": "v", "resources": {"VCPU": 1}, "force": ["A"]})
    assert other.post("instances", body={"name": "secret", "resources": {"VCPU": 1}})[0]["project"] == "two"
    assert cloud.instance(secret["id"]).state == "active"


def test_no_cache_may_keep_an_instances_secrets(local_cloud):
    cloud = local_cloud(FLEET)
    cloud.build("vm", {"VCPU": 1}, user_data="hunter2")
    with closing(http.client.HTTPConnection(cloud.url.removeprefix("http://"))) as connection:
        connection.request("GET", "/v1/instances/vm/config", headers={"X-Auth-Token": cloud.env["ROOST_TOKEN"]})
        answer = connection.getresponse()
        assert (b"hunter2" in answer.read(), answer.headers["Cache-Control"]) == (True, "no-store")


def test_tokens_are_hashed_listed_and_revoked(local_cloud, cli):
    cloud = local_cloud()
    here = ("--config-file", cloud.folder / "client.conf")
    token = cli(None, "token", "create", "ci", "--role", "reader", *here).out.strip()
    assert Api(cloud.url, token).get("instances") == []
    with cloud.database.reading() as db:
        assert token not in str(db.execute(sa.select(TOKENS)).all())
    listed = cli(None, "token", "list", "-f", "json", *here)
    assert (listed.json[0]["name"], listed.json[0]["role"], token in listed.out) == ("ci", "reader", False)
    assert cli(None, "token", "revoke", "ci", *here).status == 0
    with pytest.raises(NotAuthenticated):
        Api(cloud.url, token).get("instances")
