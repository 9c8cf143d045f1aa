"""Bad input gets a refusal that names the cause, and leaves nothing behind."""

import http.client
import uuid
from urllib.parse import urlsplit

import pytest

from tests.rig.placement import View, written


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not valid JSON"),
        (b"[" * 100_000, 400, "expected a mapping"),
        (b'{"name": ' + b"[" * 100_000, 400, "expected text"),
        (b'{"name": "\xff"}', 400, "not valid JSON"),
        (b'{"name": "\\ud800"}', 400, "not valid JSON"),
        (b'{"name": "' + b"x" * 9_000_000 + b'"}', 413, "4194304 bytes"),
        ({"name": "a\nb"}, 400, "printable"),
        ({"name": "x" * 201}, 400, "200 characters"),
        ({"name": "a", "nmae": 1}, 400, "nmae"),
        ({"name": "a", "uuid": "7"}, 400, "must be a UUID"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_body_is_refused(view, body, status, cause):
    answer = view.call("POST", "/resource_providers", body)
    assert answer.status_code == status and cause in answer.json()["errors"][0]["detail"]
    assert view.get("/resource_providers") == {"resource_providers": []}


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("resources=VCPU:2147483648", "from 1 to 2147483647"),
        ("resources=VCPU:" + "9" * 5000, "from 1 to 2147483647"),
        ("resources=VCPU:%C2%B2", "from 1 to 2147483647"),
        ("resources=%FF:1", "UTF-8"),
        ("resources=VCPU:1&limt=1", "did you mean limit?"),
        ("&".join(f"resources{n}=VCPU:1" for n in range(1, 66)), "64 request groups"),
        ("resources=VCPU:1" + "&required=A" * 512, "512 parameters"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_query_is_refused(view, query, cause):
    answer = view.call("GET", f"/allocation_candidates?{query}")
    assert answer.status_code == 400 and cause in answer.text


@pytest.mark.parametrize(("length", "status"), [("999999999999", 413), ("-5", 400)])
def test_a_bad_length_is_refused_without_waiting_for_the_body(view, length, status):
    connection = http.client.HTTPConnection(urlsplit(view.url).netloc, timeout=20)
    headers = {"X-Auth-Token": view.token, "Content-Type": "application/json", "Content-Length": length}
    connection.request("POST", "/resource_providers", headers=headers)
    assert connection.getresponse().status == status
    connection.close()


def test_an_error_page_keeps_text_as_text(view):
    answer = view.call("GET", "/<script>", headers={"Accept": "text/html"})
    assert answer.status_code == 404 and "&lt;script&gt;" in answer.text and "<script>" not in answer.text


def test_a_tree_has_a_bounded_depth(view):
    line = [None]
    for depth in range(32):
        line.append(view.provider(f"level-{depth}", parent=line[-1]))
    assert "32 levels" in view.call("POST", "/resource_providers", {"name": "x", "parent_provider_uuid": line[-1]}).text
    move = {"name": "level-0", "parent_provider_uuid": view.provider("top")}
    assert "32 levels" in view.call("PUT", f"/resource_providers/{line[1]}", move).text


def test_a_write_of_many_consumers_is_all_or_none(view):
    key = view.provider("host", {"VCPU": 3})
    body = {str(uuid.uuid4()): written({key: {"VCPU": 2}}) for _ in range(2)}
    assert view.call("POST", "/allocations", body).status_code == 409
    assert view.try_allocate({key: {"VCPU": 2**40}}).status_code == 409
    assert view.get(f"/resource_providers/{key}/usages") == {"resource_provider_generation": 1, "usages": {"VCPU": 0}}


def test_whatever_is_accepted_can_be_loaded_again(local_cloud, database_url):
    cloud = local_cloud(database=database_url)
    view, most = View.of(cloud), 2**31 - 1
    key = view.provider("größe'; --😀", {"VCPU": {"total": most, "allocation_ratio": 3.4e38}})
    consumer = view.allocate({key.upper(): {"VCPU": most}}, uuid.uuid4().hex.upper(), project="é" * 255)
    assert view.try_allocate({key: {"VCPU": 1}}, project="a\x00").status_code == 400
    assert view.try_set(key, "inventories", {"VCPU": {"total": 1, "allocation_ratio": -1}}).status_code == 400
    second = View(cloud.start_scheduler("second").http.url, cloud.token)
    for path in ("/resource_providers", f"/allocations/{consumer}", "/allocation_candidates?resources=VCPU:1"):
        assert second.get(path) == view.get(path) and key in str(view.get(path))
