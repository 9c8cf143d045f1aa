"""Serves an unmodified Nova in nova-scheduler's place. Nothing outside this package knows of Nova's objects.

Calls come in through `adapter` and `endpoint`, and are decided in `decision/`. Beside that path, `sync/` copies the
hosts that `db/` reads into the ledger, and `insight/` answers what-if questions. `check/` and `trial/` run before a
cut-over.
"""
