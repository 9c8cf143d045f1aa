"""Runs in the peer's venv, and obeys the runner: `main.py SCRATCH [ROOSTS_PORT]`. With no port, Nova is left whole."""

import os
import sys
import tempfile

import guard
from channel import Channel


def main(scratch, port=None):
    channel = Channel()
    guard.allow_only(port and int(port))
    os.environ.update(OS_NOVA_DISABLE_EVENTLET_PATCHING="true", TMPDIR=scratch, no_proxy="*")
    os.environ.update(OS_STDOUT_CAPTURE="1", OS_STDERR_CAPTURE="1")
    os.chdir(scratch)
    tempfile.tempdir, sys.argv[1:] = scratch, []

    # Nova reads the environment as it is imported, and this package must come first, since it chooses threads.
    __import__("nova.tests.functional")
    import cases
    import shortcuts
    import stand_ins

    cases.prepare(scratch)
    shortcuts.install()
    if port:
        stand_ins.install(channel)
    channel.obey({"list": cases.names_under, "run": cases.run})


if __name__ == "__main__":
    main(*sys.argv[1:])
