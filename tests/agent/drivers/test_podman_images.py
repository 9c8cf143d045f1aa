"""The images that a podman node lists, and those that it pulls."""

import gzip
import hashlib
import json
import threading

import pytest

from roost.agent.drivers.base import Guest, RequestError
from roost.common.guests import MAX_IMAGES
from tests.agent.drivers import services, sites
from tests.agent.drivers.sites import container, make_claim
from tests.rig.loopback import LoopbackServer, QuietHandler

pytestmark = [pytest.mark.servers, pytest.mark.long]

OCI = "application/vnd.oci.image"


class Registry(LoopbackServer):
    """It has one image, team/web:1. It answers only while `awake` is set."""

    def __init__(self, archive, architecture):
        super().__init__(_Serve)
        self.address, self.paths, self.files = f"127.0.0.1:{self.server_port}", [], {"/v2/": b"{}"}
        self.awake = threading.Event()
        self.awake.set()
        config = {
            "architecture": architecture,
            "os": "linux",
            "config": {"Cmd": ["/busybox", "sleep", "600"]},
            "rootfs": {"type": "layers", "diff_ids": [digest(archive)]},
        }
        manifest = {
            "schemaVersion": 2,
            "config": self.add_blob("config.v1+json", json.dumps(config).encode()),
            "layers": [self.add_blob("layer.v1.tar+gzip", gzip.compress(archive, 1))],
        }
        self.files["/v2/team/web/manifests/1"] = json.dumps(manifest).encode()

    def add_blob(self, kind, data):
        self.files[f"/v2/team/web/blobs/{digest(data)}"] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    def __exit__(self, *_):
        self.awake.set()
        super().__exit__()


class _Serve(QuietHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        if not self.server.awake.is_set():
            self.server.awake.wait()
            return
        found = self.server.files.get(self.path)
        body = found or b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'
        self.send_response(200 if found else 404)
        self.send_header("Content-Type", f"{OCI}.manifest.v1+json" if found else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.fixture
def store(private_network, monkeypatch):
    """A store for this test alone, since it changes the images. No pull can reach beyond loopback."""
    with services.podman_store() as made:
        for name, value in made.env.items():
            monkeypatch.setenv(name, value)
        yield made


@pytest.fixture
def registry(store, tmp_path, monkeypatch):
    """Short names lead to it too."""
    with Registry(store.archive.read_bytes(), store.run("info", "--format={{.Host.Arch}}")) as server:
        (tmp_path / "registries.conf").write_text(
            f'unqualified-search-registries = ["{server.address}"]\n'
            f'[[registry]]\nlocation = "{server.address}"\ninsecure = true\n'
            '[[registry]]\nlocation = "docker.io"\nblocked = true\n'
        )
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(tmp_path / "registries.conf"))
        yield server


def test_every_name_that_the_node_lists_finds_the_image(store, tmp_path):
    store.run("tag", "sleeper", "docker.io/library/web:1.27")
    driver = sites.make_driver(tmp_path, sites.podman_settings())

    images = driver.nodes()[0].facts.images

    assert list(images) == ["docker.io/library/web:1.27", "localhost/sleeper:latest"]
    assert {"sleeper", "sleeper:latest", "localhost/sleeper"} <= set(images["localhost/sleeper:latest"])
    assert {"web:1.27", "docker.io/web:1.27"} <= set(images["docker.io/library/web:1.27"])
    names = [*images, *(name for others in images.values() for name in others)]
    assert "web" not in names
    assert len(set(store.run("image", "inspect", "--format={{.Id}}", *names).split())) == 1


def test_an_alias_in_registries_conf_is_listed(store, tmp_path, monkeypatch):
    store.run("tag", "sleeper", "registry.invalid/team/stable:2")
    (tmp_path / "registries.conf").write_text('[aliases]\n"shop" = "registry.invalid/team/stable"\n')
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(tmp_path / "registries.conf"))
    driver = sites.make_driver(tmp_path, sites.podman_settings())

    assert "shop:2" in driver.nodes()[0].facts.images["registry.invalid/team/stable:2"]
    driver.create(claim := make_claim(driver), container(image="shop:2"))
    assert driver.guests() == [Guest(claim, True)]


def test_the_version_and_the_list_change_with_the_images_and_not_with_containers(store, tmp_path):
    driver = sites.make_driver(tmp_path, sites.podman_settings())
    claim = make_claim(driver)
    first = driver.images_version()
    driver.create(claim, container())
    assert driver.images_version() == first

    store.add_image("added", "ENV A=1")
    second = driver.images_version()
    assert "localhost/added:latest" in driver.nodes()[0].facts.images
    store.run("rmi", "added")

    assert first != second != driver.images_version()
    assert "localhost/added:latest" not in driver.nodes()[0].facts.images


def test_a_node_with_too_many_images_lists_none(store, tmp_path):
    driver = sites.make_driver(tmp_path, sites.podman_settings())
    index = store.archive.parent / "store/vfs-images/images.json"  # `podman tag` would take minutes
    [image] = json.loads(index.read_text())
    image["names"] += [f"localhost/many:{n}" for n in range(MAX_IMAGES - 1)]
    index.write_text(json.dumps([image]))
    assert len(driver.nodes()[0].facts.images) == MAX_IMAGES
    store.run("tag", "sleeper", "localhost/more")
    assert driver.nodes()[0].facts.images is None


def test_nothing_is_pulled_by_default(registry, tmp_path):
    driver = sites.make_driver(tmp_path, sites.podman_settings())
    with pytest.raises(RequestError, match="not in the node's store"):
        driver.create(make_claim(driver), container(image=f"{registry.address}/team/web:1"))
    assert (driver.nodes()[0].facts.pulls_images, registry.paths) == (False, [])


@pytest.mark.parametrize("short", [False, True])
def test_a_missing_image_is_pulled_once_and_before_the_container_is_made(registry, tmp_path, short):
    driver, full = sites.make_driver(tmp_path, sites.podman_settings(pull=True)), f"{registry.address}/team/web:1"
    claim, spec = make_claim(driver), container(image="team/web:1" if short else full)

    driver.receive(claim, spec)

    facts = driver.nodes()[0].facts
    assert facts.pulls_images
    assert "team/web:1" in facts.images[full]
    registry.paths.clear()
    driver.create(claim, spec)
    assert (driver.guests(), registry.paths) == ([Guest(claim, True)], [])


def test_a_pull_that_fails_or_hangs_is_the_requests_fault(registry, tmp_path):
    driver = sites.make_driver(tmp_path, sites.podman_settings(pull=True))
    with pytest.raises(RequestError, match=r"the pull of the image .*web:2' failed: .*manifest unknown"):
        driver.create(make_claim(driver), container(image=f"{registry.address}/team/web:2"))

    registry.awake.clear()
    driver = sites.make_driver(tmp_path, sites.podman_settings(pull=True, pull_timeout=1))
    with pytest.raises(RequestError, match="did not finish within 1 s"):
        driver.create(make_claim(driver), container(image=f"{registry.address}/team/web:1"))
    assert driver.guests() == []


def test_a_pull_reads_no_name_as_a_path(store, registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store.run("save", "--format=oci-archive", "--output=saved.tar", "sleeper")
    driver = sites.make_driver(tmp_path, sites.podman_settings(pull=True))
    with pytest.raises(RequestError, match="not in the node's store"):
        driver.create(make_claim(driver), container(image="oci-archive:saved.tar"))
    assert registry.paths == []
