"""Private Galera clusters, PgBouncers and PostgreSQL pairs that fail over, on loopback."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import psutil
import sqlalchemy as sa

from roost.testing import wait_until
from tests.rig.needs import need
from tests.rig.ports import free_port, listens
from tests.rig.relay import Relay
from tests.rig.servers import START_S, MariaDB, PostgreSQL, Server

GALERA_LIBRARY = Path("/usr/lib/galera/libgalera_smm.so")


def row_of(server, query):
    with sa.create_engine(server.admin_url, poolclass=sa.NullPool).connect() as connection:
        return connection.exec_driver_sql(query).one()


class GaleraNode(MariaDB):
    """It founds a cluster, or copies the data of the nodes that it `joins`."""

    buffer_pool = "32M"

    def __init__(self, joins):
        self._joins = joins

    def prepare(self):
        need(GALERA_LIBRARY.exists() and shutil.which("rsync"), "galera-4 with rsync")
        super().prepare()
        self.group_port = free_port()
        if self._joins:
            (self.folder / "init.sql").write_text("")
        if os.geteuid() == 0:  # root's rsync daemon would write as nobody
            self.user = "mysql"
            for path in (self.folder, *self.folder.rglob("*")):
                shutil.chown(path, self.user)

    def run(self, command):
        """The only command installs the system tables, which a node that joins gets with its copy."""
        if self._joins:
            (self.folder / "data").mkdir()
        else:
            super().run(command)

    def command(self):
        transfers = f"127.0.0.1:{free_port()}"
        options = {
            "gmcast.listen_addr": f"tcp://127.0.0.1:{self.group_port}",
            "ist.recv_addr": transfers,
            "ist.recv_bind": transfers,  # without a port, it takes the one after the group's, free or not
            "gcache.size": "16M",
        }
        return [
            *(each for each in super().command() if not each.startswith("--user")),
            "--binlog-format=ROW",
            "--innodb-autoinc-lock-mode=2",
            "--innodb-log-file-size=16M",
            "--innodb-flush-log-at-trx-commit=0",
            "--wsrep-on=ON",
            f"--wsrep-provider={GALERA_LIBRARY}",
            f"--wsrep-provider-options={';'.join(f'{key}={value}' for key, value in options.items())}",
            f"--wsrep-cluster-address=gcomm://{','.join(f'127.0.0.1:{node.group_port}' for node in self._joins)}",
            f"--wsrep-node-name={self.folder.name}",
            f"--wsrep-node-address=127.0.0.1:{self.group_port}",
            "--wsrep-sst-method=rsync",
            f"--wsrep-sst-receive-address=127.0.0.1:{free_port()}",
        ]

    def answers(self):
        return super().answers() and row_of(self, "SHOW STATUS LIKE 'wsrep_local_state_comment'")[1] == "Synced"


class Galera(contextlib.ExitStack):
    """A context manager. Its three `nodes` all take writes, and any two are a quorum."""

    def __enter__(self):
        self.nodes = []
        with contextlib.ExitStack() as stack:
            for _ in range(3):
                node = stack.enter_context(GaleraNode(list(self.nodes)))
                sockets = psutil.Process(node.process.pid).net_connections()
                assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
                self.nodes.append(node)
            self.push(stack.pop_all())
        return self

    def new_urls(self):
        """An empty database, by its URL on each node."""
        name = self.nodes[0].new_url().rpartition("/")[2]
        for node in self.nodes:
            node.execute(f"CREATE DATABASE IF NOT EXISTS {name}")  # returns once this node has it
        return [f"{node.url}{name}" for node in self.nodes]


class PgBouncer(Server):
    """In transaction mode, with two server connections for each database, which it hands out in turn."""

    def __init__(self, postgresql):
        self._postgresql = postgresql

    def prepare(self):
        self.program = need(shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"), "pgbouncer")
        (self.folder / "users").write_text('"roost" "secret"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgresql.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        if user := self._postgresql.user:
            self.user = user
            shutil.chown(self.folder, user)

    def command(self):
        return [self.program, "pgbouncer.ini"]

    def answers(self):
        return listens(self.port)

    def new_url(self):
        return self._postgresql.new_url().replace(f":{self._postgresql.port}/", f":{self.port}/")


class Replica(PostgreSQL):
    """A standby that streams from whatever answers at `source_port`."""

    def __init__(self, primary, source_port):
        self.bin, self.user, self._source_port = primary.bin, primary.user, source_port

    def prepare(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        source = ["-h", "127.0.0.1", "-p", str(self._source_port), "-U", "roost"]
        self.run([self.bin / "pg_basebackup", *source, "-D", "data", "-R", "--checkpoint=fast", "--no-sync"])
        self.admin_url = f"postgresql+psycopg2://roost@127.0.0.1:{self.port}/postgres"


class Failover(contextlib.ExitStack):
    """A context manager: a `primary`, its `replica`, and one database in them.

    `url` leads through `address`, a relay that stands for a load balancer. `url_of_both` names the two servers.
    """

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.primary = stack.enter_context(PostgreSQL())
            direct = self.primary.new_url()
            self._stream = stack.enter_context(Relay(self.primary.port))
            self.replica = stack.enter_context(Replica(self.primary, self._stream.port))
            self.address = stack.enter_context(Relay(self.primary.port))
            self.push(stack.pop_all())
        self.url = self.address.before(direct)
        hosts = f"host=127.0.0.1:{self.replica.port}&host=127.0.0.1:{self.primary.port}"
        self.url_of_both = f"postgresql://roost:secret@/{direct.rpartition('/')[2]}?{hosts}"
        return self

    def catch_up(self):
        """Wait until the replica has all that is committed."""
        [written] = row_of(self.primary, "SELECT pg_current_wal_lsn()")
        wait_until(lambda: row_of(self.replica, f"SELECT pg_last_wal_replay_lsn() >= '{written}'")[0], START_S)

    def lag(self):
        """The replica has all that is committed so far, and gets nothing more."""
        self.catch_up()
        self._stream.blocked = True
        self._stream.cut()

    def lose_primary(self):
        """The primary dies, and the address leads to the replica, which is still read-only."""
        self.primary.stop(signal.SIGQUIT)
        self.address.lead_to(self.replica.port)

    def promote(self):
        assert row_of(self.replica, f"SELECT pg_promote(true, {START_S})")[0]
