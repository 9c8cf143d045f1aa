"""Private servers on which the manual's commands for a broker and a database can be run."""

import shutil

from tests.docs.shell import Shell
from tests.rig import servers


class FreshPostgreSQL(servers.PostgreSQL):
    """Its only role is `postgres`, and any other needs its password."""

    def prepare(self):
        super().prepare()
        self.admin_url = self.admin_url.replace("roost@", "postgres@")
        shutil.rmtree(self.folder / "data")
        self.run([self.bin / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"])
        rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self.folder / "data/pg_hba.conf").write_text(rules)


class ServerShell(Shell):
    """Its `rabbitmqctl`, `createuser` and `createdb` work on these servers."""

    def __init__(self, root, broker, database):
        super().__init__(root)
        folders = [root / "stand-ins", root / "usr/local/bin", broker.BIN, database.bin, self.env["PATH"]]
        self.env |= {name: value for name, value in broker.env.items() if name.startswith(("RABBITMQ_", "ERL_"))}
        self.env |= {"PGHOST": "127.0.0.1", "PGPORT": str(database.port), "PGUSER": "postgres"}
        self.env["PATH"] = ":".join(map(str, folders))
        self.stand_in("sudo", 'shift 2; exec "$@"')
        self.stand_in("rabbitmqctl", f'HOME={broker.folder} exec {broker.BIN}/rabbitmqctl "$@"')

    def run(self, lines, typed="PASSWORD\nPASSWORD\n"):
        return super().run(lines, typed)
