"""A private RabbitMQ cluster on loopback, from Debian's package."""

import contextlib
import secrets
from concurrent.futures import ThreadPoolExecutor

from tests.rig.servers import RabbitMQ


class _Member(RabbitMQ):
    """The members find each other through the port mapper of the first, which outlives that member's broker."""

    def __init__(self, name, cookie, first=None):
        self.name, self._cookie, self._first = f"{name}@localhost", cookie, first

    def prepare(self):
        super().prepare()
        self.env["RABBITMQ_NODENAME"] = self.name
        if self._first:
            self.env["ERL_EPMD_PORT"] = self._first.env["ERL_EPMD_PORT"]
        (self.folder / ".erlang.cookie").touch(0o600)
        (self.folder / ".erlang.cookie").write_text(self._cookie)


class BrokerCluster:
    """A context manager. A member's `stop` and `start` keep its port and its data."""

    def __init__(self, size=3):
        self._size = size

    def __enter__(self):
        cookie = secrets.token_hex(16)
        with contextlib.ExitStack() as stack:
            first = stack.enter_context(_Member("roost0", cookie))
            others = [_Member(f"roost{n}", cookie, first) for n in range(1, self._size)]
            for member in others:
                member.extra_config = (
                    "cluster_formation.peer_discovery_backend = classic_config\n"
                    f"cluster_formation.classic_config.nodes.1 = {first.name}\n"
                )
            with ThreadPoolExecutor() as pool:
                list(pool.map(stack.enter_context, others))
            self.members = [first, *others]
            # A queue has replicas only on the members that there were when it was declared.
            first.control("await_online_nodes", str(self._size))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def new_vhost(self):
        return self.members[0].new_url().rpartition("/")[2]

    def url(self, vhost):
        hosts = ",".join(f"guest:guest@127.0.0.1:{member.port}" for member in self.members)
        return f"rabbit://{hosts}/{vhost}"
