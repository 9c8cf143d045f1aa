import pytest

from roost.common.context import Role
from roost.common.errors import InvalidInput
from roost.common.http.tokens import Tokens
from tests.rig.placement import View

NOAUTH = {"api": {"auth_strategy": "noauth2"}}


def statuses(view):
    """Of a read of the fleet, of a write, and of reads of the usage of the projects `own` and `other`."""
    return [
        view.call("GET", "/resource_providers").status_code,
        view.call("PUT", "/resource_classes/CUSTOM_A").status_code // 100 * 100,
        view.call("GET", "/usages?project_id=own").status_code,
        view.call("GET", "/usages?project_id=other").status_code,
    ]


ADMIN, READER, MEMBER, NO_ONE = [200, 200, 200, 200], [200, 400, 200, 403], [403, 400, 200, 403], [401, 400, 401, 401]


def test_roles_of_roosts_tokens(view, shared_cloud):
    tokens = Tokens(shared_cloud.database)
    reader, member = (View(view.url, tokens.create(role, role, "own")) for role in (Role.READER, Role.MEMBER))
    assert [statuses(each) for each in (view, reader, member, View(view.url))] == [ADMIN, READER, MEMBER, NO_ONE]
    key = view.provider("host", {"VCPU": 8})
    own, other = (view.allocate({key: {"VCPU": 1}}, project=project) for project in ("own", "other"))
    assert member.get(f"/allocations/{own}")["project_id"] == "own"
    assert list(reader.get(f"/resource_providers/{key}/allocations")["allocations"]) == [own]
    for caller in (reader, member):
        assert caller.call("GET", f"/allocations/{other}").status_code == 403
        assert caller.call("DELETE", f"/allocations/{own}").status_code == 403
    tokens.revoke("reader")
    assert statuses(reader) == NO_ONE


def test_the_version_and_the_health_check_need_no_token(view):
    assert [View(view.url, "").call("GET", path).status_code for path in ("/", "/healthcheck", "/metrics")] == [200] * 3


def test_noauth2_trusts_callers_of_this_api_and_not_of_the_conductor(local_cloud):
    cloud = local_cloud(settings=NOAUTH)
    found = [statuses(View.of(cloud, token)) for token in ("admin", cloud.token, "someone:own", "roost_wrong")]
    assert found == [ADMIN, ADMIN, MEMBER, NO_ONE]
    assert View(cloud.url, "admin").call("GET", "/v1/nodes").status_code == 401


@pytest.mark.parametrize("bind", ["0.0.0.0:0", "[::]:0"])
def test_noauth2_refuses_to_bind_beyond_loopback(local_cloud, bind):
    with pytest.raises(InvalidInput, match="must be a loopback address"):
        local_cloud(settings=NOAUTH | {"scheduler": {"bind": bind}})


def test_keystone_says_who_calls(local_cloud, keystone):
    cloud = local_cloud(settings=keystone.settings())
    expected = {
        "admin@own": ADMIN,
        "service@service": ADMIN,
        "reader@own": MEMBER,
        "member@own": MEMBER,
        "reader@system": [200, 400, 403, 403],
        "guest@own": [403, 400, 403, 403],
        "unknown": NO_ONE,
        "outage": [503, 500, 503, 503],
        cloud.token: NO_ONE,
    }
    assert {token: statuses(View.of(cloud, token)) for token in expected} == expected
    claimed = {"X-Identity-Status": "Confirmed", "X-Roles": "admin", "OpenStack-System-Scope": "all"}
    assert View.of(cloud, "unknown").call("GET", "/traits", headers=claimed).status_code == 401
    assert View.of(cloud, "reader@own").call("GET", "/traits", headers=claimed).status_code == 403
    assert View(View.of(cloud).url, "").call("GET", "/").status_code == 200
