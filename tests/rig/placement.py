"""The real Placement on loopback, and a small client for it and for the Resource View API."""

import json
import os
import uuid

import requests

from roost.testing.cloud import write_config
from tests.rig.needs import peer
from tests.rig.servers import Server


class View:
    """`call` gives the response. The other methods fail on a refusal."""

    def __init__(self, url, token="admin"):
        self.url, self.token = url, token
        self.session = requests.Session()
        self.session.trust_env = False

    @classmethod
    def of(cls, cloud, token=None):
        return cls(cloud.view_url, token or cloud.token)

    def call(self, verb, path, body=None, version=39, headers=None):
        usual = {"X-Auth-Token": self.token, "OpenStack-API-Version": f"placement 1.{version}"}
        if body is not None:
            usual["Content-Type"] = "application/json"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        return self.session.request(verb, self.url + path, data=data, headers=usual | (headers or {}), timeout=300)

    def do(self, verb, path, body=None, version=39):
        response = self.call(verb, path, body, version)
        assert response.ok, f"{verb} {path}: {response.text}"
        return response.json() if response.content else None

    def get(self, path, version=39):
        return self.do("GET", path, version=version)

    def id_of(self, name):
        return self.get(f"/resource_providers?name={name}")["resource_providers"][0]["uuid"]

    def try_set(self, provider, part, value):
        generation = self.get(f"/resource_providers/{provider}")["generation"]
        body = {part: value, "resource_provider_generation": generation}
        return self.call("PUT", f"/resource_providers/{provider}/{part}", body)

    def set(self, provider, part, value):
        response = self.try_set(provider, part, value)
        assert response.ok, response.text

    def provider(self, name, totals=None, traits=(), aggregates=(), parent=None, key=None):
        """Returns its id. A total may be a whole inventory."""
        key = key or str(uuid.uuid4())
        self.do("POST", "/resource_providers", {"name": name, "uuid": key, "parent_provider_uuid": parent})
        inventories = {n: each if isinstance(each, dict) else {"total": each} for n, each in (totals or {}).items()}
        for part, value in (("inventories", inventories), ("traits", list(traits)), ("aggregates", list(aggregates))):
            if value:
                self.set(key, part, value)
        return key

    def try_allocate(self, allocations, consumer=None, project="p", generation=None):
        return self.call("PUT", f"/allocations/{consumer or uuid.uuid4()}", written(allocations, project, generation))

    def allocate(self, allocations, consumer=None, project="p", generation=None):
        """Returns the consumer's id."""
        consumer = consumer or str(uuid.uuid4())
        self.do("PUT", f"/allocations/{consumer}", written(allocations, project, generation))
        return consumer

    def used(self, provider):
        return {
            name: used for name, used in self.get(f"/resource_providers/{provider}/usages")["usages"].items() if used
        }

    def wipe(self):
        providers = self.get("/resource_providers")["resource_providers"]
        for provider in providers:
            for consumer in self.get(f"/resource_providers/{provider['uuid']}/allocations")["allocations"]:
                self.do("DELETE", f"/allocations/{consumer}")
        while providers:
            providers = [each for each in providers if not self.call("DELETE", each["links"][0]["href"]).ok]


def written(allocations, project="p", generation=None):
    """The body that writes one consumer."""
    return {
        "allocations": {key: {"resources": amounts} for key, amounts in allocations.items()},
        "project_id": project,
        "user_id": "u",
        "consumer_generation": generation,
        "consumer_type": "INSTANCE",
    }


class Placement(Server):
    """By default it has a SQLite database of its own."""

    def __init__(self, database_url=None, workers=1):
        self.database_url, self.workers = database_url, workers

    def prepare(self):
        self.bin = peer("openstack")
        database = {"connection": self.database_url or f"sqlite:///{self.folder}/db", "sqlite_synchronous": False}
        settings = {"api": {"auth_strategy": "noauth2"}, "placement_database": database}
        config = write_config(self.folder / "placement.conf", settings)
        self.env = os.environ | {"OS_PLACEMENT_CONFIG_DIR": str(self.folder), "HOME": str(self.folder)}
        self.run([self.bin / "placement-manage", "--config-file", config, "db", "sync"])
        self.url = f"http://127.0.0.1:{self.port}"

    def command(self):
        options = ["-b", f"127.0.0.1:{self.port}", "-w", str(self.workers), "-t", "600", "--no-control-socket"]
        return [self.bin / "python", "-m", "gunicorn", *options, "placement.wsgi.api:application"]

    def answers(self):
        try:
            return View(self.url).call("GET", "/").ok
        except requests.ConnectionError:
            return False
