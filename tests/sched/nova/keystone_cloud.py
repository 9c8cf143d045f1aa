"""The small cloud as an installer would set it up, on Nova 31: Keystone, memcached, quorum queues and streams.

Nova finds Placement in the catalog and signs in with a password. Only nova-api still trusts its callers.
"""

import base64
import contextlib
import os
import uuid
from pathlib import Path

import requests

from roost.testing.cloud import write_config
from tests.rig.ports import free_port
from tests.rig.servers import Memcached
from tests.sched.nova.cloud import Cloud
from tests.sched.nova.control_plane import WAIT_S, http

PASSWORD, CACHE_KEY = "everyones-password", "the-caches-key"
RABBIT = {
    "use_queue_manager": True,
    "rabbit_quorum_queue": True,
    "rabbit_transient_quorum_queue": True,
    "rabbit_stream_fanout": True,
    "rabbit_qos_prefetch_count": 50,
}
USERS = {
    "nova": ("service", "service"),
    "placement": ("admin", "service"),
    "watcher": ("reader", None),
    "tenant": ("member", "blue"),
}
"""Each user's role, and the project on which it has that. None is the system."""


class KeystoneCloud(Cloud):
    release = "epoxy"
    scheduler_names = ("roost", "roost2")

    def __init__(self, *arguments):
        self.keystone_port, self._mark = free_port(), uuid.uuid4().hex
        self.keystone_url = f"http://127.0.0.1:{self.keystone_port}/v3"
        with contextlib.ExitStack() as stack:
            self.memcached = stack.enter_context(Memcached())
            super().__init__(*arguments)
            self._stack = stack.pop_all()

    def __exit__(self, *_):
        with self._stack:
            super().__exit__()
            for counter in Path("/dev/shm").glob(f"{self._mark}-*_qmanager"):
                counter.unlink()

    def _account(self, user):
        domains = {"user_domain_id": "default", "project_domain_id": "default"}
        names = {"username": user, "password": PASSWORD, "project_name": "service", "region_name": "one"}
        return {"auth_type": "password", "auth_url": self.keystone_url, **names, **domains}

    def access_settings(self):
        cache = {"memcache_security_strategy": "ENCRYPT", "memcache_secret_key": CACHE_KEY}
        own = {"www_authenticate_uri": self.keystone_url, "memcached_servers": self.memcached.address, **cache}
        own["http_connect_timeout"] = WAIT_S
        return {"api": {"auth_strategy": "keystone"}, "keystone_authtoken": self._account("placement") | own}

    def nova_settings(self):
        return {"placement": self._account("nova") | {"valid_interfaces": "internal"}, "oslo_messaging_rabbit": RABBIT}

    def roost_settings(self):
        return self.access_settings() | {"oslo_messaging_rabbit": RABBIT}

    def configure(self, name, *layers):
        """Nova's queue managers tell services apart by `hostname`, and these all run on one machine."""
        api = {"osapi_compute_listen": "127.0.0.1", "osapi_compute_listen_port": self.api_port}
        own = {
            "DEFAULT": api | {"osapi_compute_workers": 1},
            "oslo_messaging_rabbit": {"hostname": f"{self._mark}-{name}"},
        }
        return super().configure(name, own, *layers)

    def start_api(self):
        self.start_service("api", "api_os_compute")  # under eventlet, which gunicorn's threads do not suit

    def start_all(self, far_transport_url):
        keys = self.folder / "keys"
        keys.mkdir(0o700)
        for number in "01":
            (keys / number).write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
        settings = {
            "database": {"connection": self.new_database()},
            "identity": {"password_hash_rounds": 4},
            **{section: {"key_repository": keys} for section in ("fernet_tokens", "fernet_receipts", "credential")},
        }
        conf = write_config(self.folder / "keystone.conf", settings)
        self.start("keystone", "keystone", conf, self.keystone_port, PASSWORD)
        super().start_all(far_transport_url)

    def await_placement(self):
        if self.token == Cloud.token:
            self.until(lambda: bool(http("GET", self.keystone_url, None, {})))
            self.token = self.sign_in("admin")
            self._fill_keystone()
        super().await_placement()

    @property
    def conductor_token(self):
        return self.token

    def sign_in(self, user):
        """A new token, for the user's project or for the system."""
        project, domain = USERS[user][1] if user in USERS else "admin", {"domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": {"name": user, "password": PASSWORD, **domain}}}
        scope = {"project": {"name": project, **domain}} if project else {"system": {"all": True}}
        with requests.Session() as session:
            session.trust_env = False
            body = {"auth": {"identity": identity, "scope": scope}}
            answer = session.post(f"{self.keystone_url}/auth/tokens", json=body, timeout=WAIT_S)
        assert answer.ok, answer.text
        return answer.headers["X-Subject-Token"]

    def _fill_keystone(self):
        def call(method, path, body=None):
            return http(method, self.keystone_url + path, body, {"X-Auth-Token": self.token})

        def create(kind, **fields):
            return call("POST", f"/{kind}s", {kind: fields})[kind]["id"]

        roles = {role["name"]: role["id"] for role in call("GET", "/roles")["roles"]}
        scopes = {name: f"projects/{create('project', name=name, domain_id='default')}" for name in ("service", "blue")}
        for name, (role, project) in USERS.items():
            user = create("user", name=name, password=PASSWORD, domain_id="default")
            call("PUT", f"/{scopes.get(project, 'system')}/users/{user}/roles/{roles[role]}")
        service, url = create("service", type="placement", name="placement"), f"http://127.0.0.1:{self.placement_port}"
        create("endpoint", service_id=service, interface="internal", region_id="one", url=url)
