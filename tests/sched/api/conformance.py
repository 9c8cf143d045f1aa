"""Runs Placement's published HTTP suite against the server at a URL, which loses all its providers.

It runs in the peer's venv, and reads the suite from the installed package. The suite's fixtures fill a private
Placement in memory, whose content is then copied to the server over HTTP. Checks on the wording of errors are
dropped; statuses, error codes, headers and bodies are all checked. The policy and CORS files are left out,
because they depend on Placement's own configuration.
"""

import contextlib
import logging
import os
import pathlib
import sys
import unittest
import urllib.parse

import placement
import requests
import webob
import yaml
from gabbi import handlers, suitemaker
from placement.tests.functional.fixtures import gabbits

SUITE = pathlib.Path(placement.__file__).parent / "tests/functional/gabbits"
LEFT_OUT = {"OpenPolicyFixture", "SecureRBACPolicyFixture", "LegacyRBACPolicyFixture", "CORSFixture"}
UNSENDABLE = "basic-http: bad content length not int"
"""The HTTP server refuses this request before the API sees it."""
HEADERS = {
    "x-auth-token": "admin",
    "openstack-api-version": "placement 1.39",
    "accept": "application/json",
}


def over_http(url):
    """Return call(method, path, body) for the server under test."""
    session = requests.Session()
    session.trust_env = False

    def call(method, path, body=None, version="1.39"):
        headers = HEADERS | {"openstack-api-version": f"placement {version}"}
        reply = session.request(method, url + path, json=body, headers=headers, timeout=30)
        if not reply.ok:
            raise RuntimeError(f"{method} {path}: {reply.status_code} {reply.text[:300]}")
        return reply.json() if reply.content else None

    return call


def in_process():
    """Return call(method, path, body) for the Placement that the running fixture set up."""
    app = gabbits.setup_app()

    def call(method, path, body=None):
        request = webob.Request.blank(path, method=method, headers=HEADERS)
        if body is not None:
            request.content_type, request.json = "application/json", body
        reply = request.get_response(app)
        if reply.status_int >= 400:
            raise RuntimeError(f"{method} {path}: {reply.status_int} {reply.text[:300]}")
        return reply.json if reply.body else None

    return call


def parents_first(call):
    providers = call("GET", "/resource_providers")["resource_providers"]
    parent = {p["uuid"]: p["parent_provider_uuid"] for p in providers}

    def depth(uuid):
        return 0 if uuid is None else 1 + depth(parent[uuid])

    return sorted(providers, key=lambda p: depth(p["uuid"]))


def consumers(call, providers):
    found = set()
    for provider in providers:
        found.update(call("GET", f"/resource_providers/{provider['uuid']}/allocations")["allocations"])
    return sorted(found)


def custom_names(call):
    classes = [c["name"] for c in call("GET", "/resource_classes")["resource_classes"]]
    traits = call("GET", "/traits?name=startswith:CUSTOM_")["traits"]
    return [f"/resource_classes/{c}" for c in classes if c.startswith("CUSTOM_")] + [f"/traits/{t}" for t in traits]


def wipe(call):
    providers = parents_first(call)
    for consumer in consumers(call, providers):
        call("DELETE", f"/allocations/{consumer}")
    for provider in reversed(providers):
        call("DELETE", f"/resource_providers/{provider['uuid']}")
    for path in custom_names(call):
        call("DELETE", path)


def copy(source, target):
    for path in custom_names(source):
        target("PUT", path)
    providers = parents_first(source)
    for provider in providers:
        path = f"/resource_providers/{provider['uuid']}"
        target("POST", "/resource_providers", {k: provider[k] for k in ("uuid", "name", "parent_provider_uuid")})
        for part in ("inventories", "traits", "aggregates"):
            if value := source("GET", f"{path}/{part}")[part]:
                generation = target("GET", path)["generation"]
                target("PUT", f"{path}/{part}", {part: value, "resource_provider_generation": generation})
    for consumer in consumers(source, providers):
        held = source("GET", f"/allocations/{consumer}")
        body = {
            "allocations": {rp: {"resources": a["resources"]} for rp, a in held["allocations"].items()},
            "project_id": held["project_id"],
            "user_id": held["user_id"],
            "consumer_generation": None,
        }
        if held["consumer_type"] == "unknown":  # only versions before 1.38 can write one
            target("PUT", f"/allocations/{consumer}", body, "1.37")
        else:
            target("PUT", f"/allocations/{consumer}", body | {"consumer_type": held["consumer_type"]})
    for provider in providers:  # some tests name a generation: rewrite the aggregates to reach it
        path = f"/resource_providers/{provider['uuid']}/aggregates"
        state = target("GET", path)
        for _ in range(provider["generation"] - state["resource_provider_generation"]):
            state = target("PUT", path, state)


def drop_wording(test):
    if str(test.get("status", 200))[0] in "45":
        test.pop("response_strings", None)
        paths = test.get("response_json_paths", {})
        for key in [k for k in paths if "detail" in k]:
            del paths[key]


@contextlib.contextmanager
def fixture_named(name):
    fixture = getattr(gabbits, name)()
    fixture.start_fixture()
    try:
        yield
    finally:
        fixture.stop_fixture()


def run_file(path, url):
    """Return (number run, [(test name, why it failed)]) for one file of the suite."""
    spec = yaml.safe_load(path.read_text())
    [fixture] = spec.pop("fixtures")
    if fixture in LEFT_OUT:
        return 0, []
    for test in spec["tests"]:
        drop_wording(test)
        test["cert_validate"] = False  # plain HTTP: spares loading the CA bundle for each test
    target = over_http(url)
    wipe(target)
    with fixture_named(fixture):
        if fixture != "APIFixture":
            copy(in_process(), target)
    address = urllib.parse.urlsplit(url)
    suite = suitemaker.test_suite_from_dict(
        unittest.defaultTestLoader,
        path.stem,
        spec,
        str(SUITE),
        address.hostname,
        address.port,
        None,
        None,
        prefix=address.path,
        handlers=[h() for h in handlers.RESPONSE_HANDLERS],
    )
    result = unittest.TestResult()
    clients = [test.http.client for test in suite]
    suite.run(result)
    for client in clients:
        client.close()
    failed = [(path.stem + ": " + t.test_data["name"], why) for t, why in result.failures + result.errors]
    return result.testsRun - len(result.skipped), failed


def main(url):
    if urllib.parse.urlsplit(url).hostname != "127.0.0.1":
        sys.exit("this deletes the server's content, so it only runs against loopback")
    logging.disable()
    os.environ["no_proxy"] = "127.0.0.1"
    passed = failed = 0
    for path in sorted(SUITE.glob("*.yaml")):
        count, failures = run_file(path, url)
        passed += count - len(failures)
        for name, why in failures:
            if name != UNSENDABLE:
                failed += 1
                print("FAIL", name, why, sep="\n")
    print(f"{passed} passed, {failed} failed")


if __name__ == "__main__":
    main(sys.argv[1])
