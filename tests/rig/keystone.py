"""A mock Keystone on loopback."""

import json
import ssl

from tests.rig.loopback import LoopbackServer, QuietHandler


class MockKeystone(LoopbackServer):
    """A context manager. It knows tokens of the forms ROLE@PROJECT, ROLE@system and ROLE@domain.

    With `certificate`, a PEM file that also has the key, it speaks HTTPS.
    """

    def __init__(self, certificate=None):
        tls = None
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate)
        super().__init__(_Handler, tls)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}/v3"
        self.asked = []
        """The tokens that it has been asked about."""

    def settings(self, **options):
        """The sections with which a daemon uses it."""
        account = {"auth_type": "v3password", "user_id": "roost", "password": "secret", "project_id": "service"}
        urls = {"auth_url": self.url, "www_authenticate_uri": self.url}
        return {"api": {"auth_strategy": "keystone"}, "keystone_authtoken": account | urls | options}


class _Handler(QuietHandler):
    def do_GET(self):
        if "/auth/tokens" not in self.path:
            return self.answer(200, {"version": {"id": "v3.14", "status": "stable", "links": [self.link()]}})
        self.server.asked.append(self.headers["X-Subject-Token"])
        if self.headers["X-Subject-Token"] == "outage":
            return self.answer(503, {})
        role, at, scope = self.headers["X-Subject-Token"].partition("@")
        return self.answer(200, self.token(role, scope)) if at else self.answer(404, {})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(201, self.token("service", "service"))

    def link(self):
        return {"rel": "self", "href": self.server.url}

    def token(self, role, scope):
        domain = {"domain": {"id": "default", "name": "Default"}}
        project = {"project": {"id": scope, "name": scope, **domain}}
        scopes = {"system": {"system": {"all": True}}, "domain": domain}
        endpoint = {"id": "e", "interface": "internal", "region": "one", "url": self.link()["href"]}
        token = {
            "methods": ["password"],
            "expires_at": "2999-01-01T00:00:00Z",
            "user": {"id": "u", "name": "u", **domain},
            "roles": [{"id": role, "name": role}],
            "catalog": [{"id": "k", "name": "keystone", "type": "identity", "endpoints": [endpoint]}],
        }
        return {"token": token | scopes.get(scope, project)}

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("X-Subject-Token", "of-the-service")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
