"""Signing in and out of the fleet page, and what it shows while the conductor does not answer."""

import urllib.request

import pytest

from roost.common.context import Role
from roost.common.http.tokens import Tokens
from roost.testing import wait_until
from tests.conductor.web.proxy import Proxy
from tests.rig.certificates import issue
from tests.rig.keystone import MockKeystone

FLEET = {"nodes": [{"name": "secret-node-{n}", "count": 2, "resources": {"VCPU": 8}}]}

pytestmark = [pytest.mark.servers, pytest.mark.long]


@pytest.fixture
def cloud(local_cloud):
    started = local_cloud(FLEET)
    started.build("secret-guest", {"VCPU": 1})
    return started


@pytest.fixture
def proxy(cloud, tmp_path):
    with Proxy(cloud.url, tmp_path) as started:
        yield started


def traces(page):
    """All that the tab holds: its document with what is hidden, its fields, its address and its storage."""
    script = """const fields = [...document.querySelectorAll("input, textarea")].map((each) => each.value);
        return [document.documentElement.outerHTML, fields, location.href, JSON.stringify(sessionStorage)].join()"""
    return page.run(script)


@pytest.mark.parametrize("how", ["revoked", "signed out"])
def test_the_next_user_of_the_tab_gets_nothing_of_an_admins_even_in_an_outage(page, cloud, proxy, how):
    tokens = Tokens(cloud.database)
    admin, member = tokens.create("secret-admin", Role.ADMIN), tokens.create("bob", Role.MEMBER, "other")
    page.sign_in(proxy.url, admin)
    page.open("instances")
    page.shows("main", "secret-guest")
    page.open("explain", vcpus=1, node="secret-node-1")
    page.shows("#forecast", "secret-node-2")
    if how == "revoked":
        tokens.revoke("secret-admin")
        page.refresh()
        page.shows("#status", "not valid")
    else:
        page.find("#sign-out").click()
    assert "secret" not in traces(page) and admin not in traces(page)

    page.give_token(member)
    page.shows("nav", "bob, member of other")
    proxy.is_failing = True
    for view in ("fleet", "instances", "explain", "queue"):
        page.run("location.hash = arguments[0]", view)
        page.shows("title", view.title())
        page.shows("#status", "Not up to date")
        assert "secret" not in traces(page)


def test_no_text_signs_in_unless_the_conductor_says_whose_it_is(page, cloud, proxy):
    page.browser.get(f"{proxy.url}#queue")
    for is_failing, text, words in ((False, "wrong", "not valid"), (False, "é", "characters"), (True, "any", "502")):
        proxy.is_failing = is_failing
        page.give_token(text)
        page.shows("#status", words)
        assert (page.run("return sessionStorage.length"), page.texts("nav *, main *")) == (0, [])
    proxy.is_failing = False
    page.give_token(cloud.token)
    page.shows("main", "Nothing waits")


def test_an_answer_that_comes_after_signing_out_is_not_shown(page, cloud, proxy):
    page.sign_in(proxy.url, cloud.token)
    proxy.answering.clear()
    page.run("location.hash = 'instances'")
    page.shows("#status", "Waiting")
    page.find("#sign-out").click()
    proxy.answering.set()
    page.give_token(Tokens(cloud.database).create("bob", Role.READER, "other"))
    page.shows("main", "No instance matches")
    assert "secret" not in traces(page)


def test_a_hang_and_an_outage_show_at_once_wherever_one_has_scrolled_and_then_clear(page, cloud, proxy):
    def is_in_view(selector):
        box = page.run("return document.querySelector(arguments[0]).getBoundingClientRect().toJSON()", selector)
        return 0 <= box["top"] < box["bottom"] <= 300

    def has_faded():
        return page.run("return getComputedStyle(document.querySelector('.tiles')).opacity") == "0.4"

    page.sign_in(proxy.url, cloud.token)
    with page.window(375, 300):
        assert page.run("scrollTo(0, 9999); return scrollY") > 300
        proxy.answering.clear()
        page.refresh()
        page.shows("#status", "Waiting for the conductor")
        assert is_in_view("#status") and wait_until(has_faded, 20)
        proxy.is_failing = True
        proxy.answering.set()
        page.shows("#status", "Not up to date: the conductor answered 502")
        assert is_in_view("#status") and has_faded()
    page.browser.refresh()
    page.shows("#status", "Not up to date")
    assert page.texts("nav *, main *") == []
    proxy.is_failing = False
    page.refresh()
    page.shows("#nodes", "secret-node-1")
    page.settle()
    assert page.texts("#status") == [""] and not has_faded()


def test_an_old_answer_never_stays_beside_new_inputs(page, cloud, proxy):
    page.sign_in(f"{proxy.url}#explain?vcpus=1", cloud.token)
    page.shows("#forecast .verdict", "It would go to")
    page.find("[name=vcpus]").send_keys("00")
    page.refresh()
    page.settle()
    assert (page.texts("#forecast"), page.find("[name=vcpus]").get_property("value")) == (
        ["Press Explain for the answer."],
        "100",
    )
    proxy.answering.clear()
    page.press("\n")
    assert page.texts("#forecast") == ["Waiting for the conductor…"]
    proxy.answering.set()
    page.shows("#forecast .verdict", "No node can ever fit it")
    page.browser.back()
    page.shows("#forecast .verdict", "It would go to")
    assert page.find("[name=vcpus]").get_property("value") == "1"


def test_a_node_that_arrives_late_does_not_take_the_keyboard(page, cloud, proxy):
    page.sign_in(proxy.url, cloud.token)
    proxy.answering.clear()
    page.follow("secret-node-1")
    page.find("[name=search]").send_keys("node")
    proxy.answering.set()
    page.shows("#node h2", "secret-node-1")
    page.press("-2")
    assert wait_until(lambda: [row["Node"] for row in page.rows("#nodes")] == ["secret-node-2"], 20)


def test_instances_are_found_while_no_scheduler_answers(page, cloud):
    cloud.stop("agent", "scheduler")
    page.leave()
    page.browser.get(cloud.url)
    page.give_token(cloud.token)
    page.shows("#status", "Not up to date")
    page.follow("Instances")
    page.shows("main td", "secret-guest")


def test_keystones_tokens_sign_in_by_the_conductors_own_https(page, local_cloud, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with MockKeystone() as keystone:
        settings = keystone.settings()
        cloud = local_cloud(FLEET, settings | {"api": settings["api"] | {"tls_cert_file": issue(tmp_path)[1]}})
        assert cloud.url.startswith("https://")
        page.sign_in(cloud.url, "reader@system")
        page.shows("#nodes", "secret-node-1")
        page.sign_in(cloud.url, "member@own")
        page.shows("nav", "reader of own")


def test_the_page_may_load_nothing_from_elsewhere(cloud):
    with urllib.request.urlopen(cloud.url) as response:
        policy = response.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none';")
    assert {word for word in policy.replace(";", "").split() if "'" in word} == {"'none'", "'self'", "'script'"}
