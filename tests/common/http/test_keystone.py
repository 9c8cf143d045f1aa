"""Keystone's tokens on the conductor, the cache of tokens, and settings under which no token could be checked."""

import re
import sys

import pytest
from keystonemiddleware.auth_token import list_opts

from roost.common import config
from roost.common.errors import InvalidInput
from roost.common.http.keystone import KeystoneGuard
from roost.conductor.api.app import all_routes
from roost.testing.cloud import write_config
from tests.rig.certificates import issue
from tests.rig.deployment import Deployment
from tests.rig.keystone import MockKeystone
from tests.rig.placement import View
from tests.rig.servers import Memcached

FLEET = {"nodes": [{"name": "n", "resources": {"VCPU": 8}}]}
ENCRYPT = {"memcache_security_strategy": "ENCRYPT", "memcache_secret_key": "the-caches-key"}
LIBRARY_OPTIONS = {option.dest for _, options in list_opts() for option in options}
NEWER = {"tls": "memcache_tls_enabled", "oslo.cache": "use_oslo_cache"}
"""Ways to cache that the oldest keystonemiddleware does not have."""
ONLY_ASK = {"/v1/explain", "/v1/capacity", "/v1/losses", "/v1/nova/server-lookups", "/v1/instance-lookups"}


def status(url, token, path, verb="GET", **more):
    return View(url, token).call(verb, path, **more).status_code


def test_keystones_roles_on_the_conductor(local_cloud, keystone):
    cloud = local_cloud(settings=keystone.settings())

    def statuses(token):
        """Of reads of the fleet and of the quotas of the projects `own` and `other`, and of a change."""
        reads = [status(cloud.url, token, path) for path in ("/v1/nodes", "/v1/quotas/own", "/v1/quotas/other")]
        return [*reads, status(cloud.url, token, "/v1/flavors/none", "DELETE")]

    admin, auditor, reader = [200, 200, 200, 404], [200, 200, 200, 403], [403, 200, 403, 403]
    expected = {
        **dict.fromkeys((cloud.token, "admin@own", "admin@system"), admin),
        **dict.fromkeys(("reader@system", "member@system"), auditor),
        **dict.fromkeys(("reader@own", "member@own"), reader),
        **dict.fromkeys(("service@service", "guest@own", "admin@domain", "reader@domain"), [403] * 4),
        **dict.fromkeys(("unknown", "roost_wrong", "", "\xff"), [401] * 4),
        "outage": [503] * 4,
    }
    assert {token: statuses(token) for token in expected} == expected
    assert not [token for token in keystone.asked if token.startswith("roost_")]
    claimed = {"X-Identity-Status": "Confirmed", "X-Roles": "admin", "OpenStack-System-Scope": "all"}
    assert [status(cloud.url, token, "/v1/nodes", headers=claimed) for token in ("", "reader@own")] == [401, 403]
    assert status(cloud.url, "", "/v1/nodes", headers={"Authorization": "Bearer reader@system"}) == 200
    for path in ("/", "/web/page.js", "/openapi.json", "/healthcheck", "/metrics"):
        assert status(cloud.url, "", path) == 200


def test_only_an_admin_changes_anything(local_cloud, keystone):
    cloud = local_cloud(settings=keystone.settings())
    changes = [route for route in all_routes() if route.verb != "GET" and route.path not in ONLY_ASK]
    assert {
        status(cloud.url, token, re.sub(r"{\w+}", "own", route.path), route.verb)
        for token in ("member@own", "member@system", "service@service")
        for route in changes
    } == {403}


def test_commands_take_a_keystone_token(local_cloud, keystone, cli, monkeypatch):
    cloud = local_cloud(FLEET, settings=keystone.settings())
    monkeypatch.setenv("ROOST_URL", cloud.url)
    monkeypatch.delenv("ROOST_TOKEN", raising=False)
    monkeypatch.setenv("OS_TOKEN", "reader@system")
    for words in ("explain --vcpus 1", "capacity --vcpus 1", "audit", "export fleet", "plan lose --node n"):
        ran = cli(None, *words.split())
        assert ran.status == 0, ran.err
    assert "needs the admin role" in cli(None, "plan", "consolidate").err
    monkeypatch.setenv("ROOST_TOKEN", "admin@own")
    assert cli(None, "plan", "consolidate").status == 0
    for token, words in {"unknown": "a token that Keystone confirms", "outage": "Keystone cannot confirm"}.items():
        monkeypatch.setenv("ROOST_TOKEN", token)
        assert words in cli(None, "audit").err


def test_a_keystone_whose_certificate_is_not_trusted_is_unavailable(local_cloud, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with MockKeystone(issue(tmp_path)[1]) as keystone:
        cloud = local_cloud(settings=keystone.settings(http_request_max_retries=0))
        assert status(cloud.view_url, "admin@own", "/traits") == 503
        assert [status(cloud.url, token, "/v1/flavors") for token in ("admin@own", cloud.token)] == [503, 200]
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text


@pytest.mark.long
def test_a_conductor_starts_without_the_schedulers_account(tmp_path):
    settings = {"api": {"auth_strategy": "keystone"}}
    with Deployment(tmp_path, "fake:/", f"sqlite:///{tmp_path}/db", settings) as cloud:
        log, url = cloud.add("conductor").expect().log, cloud.urls["conductor"]
        assert [status(url, token, "/v1/flavors") for token in (cloud.token, "admin@own")] == [200, 401]
        assert "only Roost's own tokens work: [keystone_authtoken] needs auth_type" in log


@pytest.mark.long
@pytest.mark.servers
@pytest.mark.parametrize("way", ["plain", "encrypted", *(way for way in NEWER if NEWER[way] in LIBRARY_OPTIONS)])
def test_the_daemons_share_tokens_through_memcached(tmp_path, way):
    authority, certificate = issue(tmp_path)
    with MockKeystone(certificate) as keystone, Memcached(certificate if way == "tls" else None) as memcached:
        options = {
            "plain": {"memcache_use_advanced_pool": False},
            "encrypted": ENCRYPT,
            "tls": {"memcache_tls_enabled": True, "memcache_tls_cafile": authority},
            "oslo.cache": {"use_oslo_cache": True, **ENCRYPT},
        }[way]
        settings = keystone.settings(cafile=authority, memcached_servers=memcached.address, **options)
        pool = {"backend": "oslo_cache.memcache_pool", "enabled": True, "memcache_servers": memcached.address}
        settings |= {"cache": pool, "DEFAULT": {"debug": True}}
        with Deployment(tmp_path, "fake:/", f"sqlite:///{tmp_path}/db", settings, {"no_proxy": "*"}) as cloud:
            daemons, paths = [cloud.add("scheduler"), cloud.add("conductor")], ("/traits", "/v1/flavors")
            cloud.ready()

            def statuses(token):
                return [status(url, token, path) for url, path in zip(cloud.urls.values(), paths, strict=True)]

            assert (statuses("admin@own"), statuses("admin@own")) == ([200, 200], [200, 200]), daemons[1].log
            assert keystone.asked == ["admin@own"]
            memcached.stop()
            assert statuses("admin@other") == [200, 200], daemons[1].log
            for daemon in daemons:
                assert not re.findall("has no effect|admin@own|the-caches-key|Traceback", daemon.log)


@pytest.mark.parametrize(
    ("options", "missing", "words"),
    [
        ({"memcached_servers": "127.0.0.1:1"}, "memcache", "memcached_servers needs the module memcache"),
        *[({"memcached_servers": "127.0.0.1:1", "memcache_tls_enabled": True}, "bmemcached", "the module bmemcached")]
        * (NEWER["tls"] in LIBRARY_OPTIONS),
        (ENCRYPT, "cryptography", "needs the module cryptography"),
        ({}, "keystonemiddleware.auth_token", "needs Roost's [keystone] extra"),
        ({"memcache_security_strategy": "MAC"}, None, "secret_key must be defined"),
        ({"cafile": "/nowhere/ca.pem"}, None, "cafile: cannot read /nowhere/ca.pem"),
        ({"cafile": __file__}, None, "has no PEM certificate"),
        ({"certfile": __file__}, None, "certfile and keyfile must be a PEM certificate and its key"),
        ({"auth_type": ""}, None, "needs auth_type"),
        ({"auth_type": "pasword"}, None, "pasword"),
        ({"auth_url": ""}, None, "auth_url"),
        ({"password": ""}, None, "and a password"),
        ({"password": "my$secret"}, None, "password is not valid: write $$"),
        ({"token_cache_time": "long"}, None, "token_cache_time is not valid"),
    ],
)
def test_what_would_fail_each_request_is_refused_at_once(tmp_path, monkeypatch, keystone, options, missing, words):
    conf = config.load(["--config-file", str(write_config(tmp_path / "conf", keystone.settings(**options)))])
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(InvalidInput, match=re.escape(words)) as refusal:
        KeystoneGuard(conf)
    assert not re.search(r"secret\b", refusal.value.message)


def test_a_cache_section_counts_only_where_tokens_go_through_it(tmp_path, keystone):
    def guard(**options):
        settings = keystone.settings(**options) | {"cache": {"enabled": True, "backend": "dogpile.cache.nothing"}}
        return KeystoneGuard(config.load(["--config-file", str(write_config(tmp_path / "conf", settings))]))

    assert guard().identify("reader@own", "GET", "/").project == "own"
    if NEWER["oslo.cache"] in LIBRARY_OPTIONS:
        with pytest.raises(InvalidInput, match=r"dogpile\.cache\.nothing"):
            guard(use_oslo_cache=True)
