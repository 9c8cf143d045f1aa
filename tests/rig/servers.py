"""Private RabbitMQ, PostgreSQL, MariaDB, memcached and Prometheus servers on loopback, from Debian's packages."""

import contextlib
import getpass
import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import sqlalchemy as sa
import urllib3

from tests.rig.needs import need
from tests.rig.ports import free_port, listens

START_S = 180


def end(process, first=signal.SIGTERM):
    """End a process that was started here, with its children."""
    with contextlib.suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.send_signal(first)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(30)
        for each in (process, *children):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class Server:
    """A context manager. `stop` and `start` keep its port and its data; `new_url` gives an empty space in it."""

    stop_signal = signal.SIGTERM
    user = None
    env = None

    def __enter__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="roost-server-"))
        self.process = None
        self._names = (f"roost{n}" for n in itertools.count())
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        self.process = self.spawn(self.command())
        deadline = time.monotonic() + START_S
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{(self.folder / 'log').read_text()[-3000:]}")
            time.sleep(0.1)

    def stop(self, how=None):
        if self.process:
            end(self.process, how or self.stop_signal)
            self.process = None

    def spawn(self, command):
        with open(self.folder / "log", "a") as log:
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder, user=self.user, env=self.env
            )

    def run(self, command):
        assert self.spawn(command).wait(START_S) == 0, (self.folder / "log").read_text()[-3000:]


class RabbitMQ(Server):
    BIN = Path("/usr/lib/rabbitmq/bin")
    extra_config = ""
    _epmd = None

    def prepare(self):
        need(self.BIN.exists(), "rabbitmq-server")
        (self.folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.port}\n{self.extra_config}")
        (self.folder / "plugins").write_text("[].")
        (self.folder / "env.conf").touch()
        epmd_port = str(free_port())
        self.env = os.environ | {
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": epmd_port,
            "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "roost@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "env.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder / "logs"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
        }
        self._epmd = self.spawn(["epmd", "-address", "127.0.0.1", "-port", epmd_port])
        while not listens(int(epmd_port)) and self._epmd.poll() is None:
            time.sleep(0.02)

    def __exit__(self, *_):
        if self._epmd:
            end(self._epmd)
        super().__exit__()

    def command(self):
        return [self.BIN / "rabbitmq-server"]

    def answers(self):
        return listens(self.port)

    def stop(self, how=None):
        super().stop(how)
        while listens(self.port):  # the wrapper script ends before the broker that it ran
            time.sleep(0.02)

    def control(self, *arguments):
        self.run([self.BIN / "rabbitmqctl", *arguments])

    def new_url(self):
        name = next(self._names)
        self.control(
            "eval",
            f'V = <<"{name}">>, G = <<"guest">>, A = <<".*">>, rabbit_vhost:add(V, G), '
            "rabbit_auth_backend_internal:set_permissions(G, V, A, A, A, G).",
        )
        return f"rabbit://guest:guest@127.0.0.1:{self.port}/{name}"


class SqlServer(Server):
    def answers(self):
        try:
            self.execute("SELECT 1")
        except sa.exc.OperationalError:
            return False
        return True

    def execute(self, statement):
        engine = sa.create_engine(self.admin_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        with engine.connect() as connection:
            connection.exec_driver_sql(statement)

    def new_url(self):
        name = next(self._names)
        self.execute(f"CREATE DATABASE {name}")
        return f"{self.url}{name}"


class PostgreSQL(SqlServer):
    stop_signal = signal.SIGINT

    def prepare(self):
        self.bin = max(need(list(Path("/usr/lib/postgresql").glob("*/bin/initdb")), "postgresql")).parent
        if os.geteuid() == 0:
            self.user = "postgres"
            shutil.chown(self.folder, self.user)
        self.run([self.bin / "initdb", "-D", "data", "-U", "roost", "-A", "trust", "-E", "UTF8", "--no-sync"])
        self.url = f"postgresql://roost:secret@127.0.0.1:{self.port}/"
        self.admin_url = f"postgresql+psycopg2://roost@127.0.0.1:{self.port}/postgres"

    def command(self):
        return [self.bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-N", "300"]


class MariaDB(SqlServer):
    buffer_pool = "128M"

    def prepare(self):
        self.program = need(shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin"), "mariadb-server")
        self._basics = ["--no-defaults", f"--user={getpass.getuser()}", f"--datadir={self.folder}/data"]
        # A server that starts deletes the temporary tables that it finds, which in /tmp would be another's.
        self._basics.append(f"--tmpdir={self.folder}")
        self.run(["mariadb-install-db", *self._basics, "--skip-test-db"])
        (self.folder / "init.sql").write_text(
            "CREATE USER IF NOT EXISTS roost@'127.0.0.1' IDENTIFIED BY 'secret';\n"
            "GRANT ALL ON *.* TO roost@'127.0.0.1';\n"
        )
        self.url = self.admin_url = f"mysql+pymysql://roost:secret@127.0.0.1:{self.port}/"

    def command(self):
        return [
            self.program,
            *self._basics,
            f"--socket={self.folder}/socket",
            f"--init-file={self.folder}/init.sql",
            "--bind-address=127.0.0.1",
            f"--port={self.port}",
            "--skip-name-resolve",
            "--max-connections=500",
            f"--innodb-buffer-pool-size={self.buffer_pool}",
        ]


class Memcached(Server):
    """With `certificate`, a PEM file that also has the key, it speaks only TLS."""

    def __init__(self, certificate=None):
        self.certificate = certificate

    def prepare(self):
        self.program = need(shutil.which("memcached"), "memcached")
        self.address = f"127.0.0.1:{self.port}"

    def command(self):
        tls = ["-Z", "-o", f"ssl_chain_cert={self.certificate},ssl_key={self.certificate}"] if self.certificate else []
        return [self.program, "-l", "127.0.0.1", "-p", str(self.port), "-U", "0", "-u", getpass.getuser(), *tls]

    def answers(self):
        return listens(self.port)

    def hits(self):
        """How many reads have found their key."""
        with socket.create_connection(("127.0.0.1", self.port), START_S) as client:
            client.sendall(b"stats\r\nquit\r\n")
            return int(re.search(r"get_hits (\d+)", client.makefile().read())[1])


class Prometheus(Server):
    """It scrapes `jobs`, a URL for each name, and evaluates the file `rules`, twice a second."""

    def __init__(self, jobs, rules):
        self.config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(rules)],
            "scrape_configs": [
                {"job_name": name, "static_configs": [{"targets": [url.removeprefix("http://")]}]}
                for name, url in jobs.items()
            ],
        }

    def prepare(self):
        self.program = need(shutil.which("prometheus"), "prometheus")
        (self.folder / "prometheus.yml").write_text(json.dumps(self.config))

    def command(self):
        files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        return [self.program, *files, f"--web.listen-address=127.0.0.1:{self.port}"]

    def answers(self):
        return listens(self.port) and self._get("-/ready").status == 200

    def query(self, expression):
        """The series that it gives now. Raises `ValueError` if Prometheus does not accept it."""
        answer = self._get("api/v1/query", query=expression).json()
        if answer["status"] != "success":
            raise ValueError(f"{expression}: {answer['error']}")
        return answer["data"]["result"]

    def _get(self, path, **fields):
        return urllib3.request("GET", f"http://127.0.0.1:{self.port}/{path}", fields=fields, timeout=START_S)
