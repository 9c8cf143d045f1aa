"""`roost nova shadow` as a process."""

import json
import os
import signal
import subprocess

from roost.testing.cloud import wait_until
from tests.rig.deployment import BIN
from tests.rig.ledger import new_id
from tests.rig.servers import end


class RunningShadow:
    """A context manager. Once it is made, the shadow gets every call."""

    def __init__(self, folder, *words):
        self.out, self.err = (folder / f"{new_id()}.{name}" for name in ("out", "err"))
        command, env = [BIN / "roost", "nova", "shadow", *words], os.environ | {"no_proxy": "*"}
        with open(self.out, "w") as out, open(self.err, "w") as err:
            self.process = subprocess.Popen(command, stdout=out, stderr=err, env=env)
        wait_until(lambda: "Following" in self.err.read_text() or self.process.poll() is not None, 240)
        assert self.process.poll() is None, self.err.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        end(self.process, signal.SIGKILL)
        assert "a-users-token" not in self.out.read_text() + self.err.read_text()
        assert "Traceback" not in self.err.read_text()

    def rows(self, count):
        wait_until(lambda: self.out.read_text().count("\n") >= count or self.process.poll() is not None)
        return [json.loads(line) for line in self.out.read_text().splitlines()]
