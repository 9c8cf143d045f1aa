"""Serves an unmodified Nova in nova-scheduler's place. Nothing outside this package knows of Nova's objects.

Requests come in through `adapter`, are put in Roost's terms by `translation`, and are decided in `selection`.
Beside that path, `sync` copies the hosts in Nova's databases into the ledger.
"""
