"""What a decision needs to know of Nova beside the ledger."""

from typing import Protocol

from oslo_config import cfg

from roost.sched.nova.db.api_reader import ApiDbContent
from roost.sched.nova.db.computes import Compute


class NovaState(Protocol):
    conf: cfg.ConfigOpts
    api_db: ApiDbContent

    def cells_down(self) -> list[str]: ...

    def compute(self, cell: str, node: str) -> Compute | None: ...
