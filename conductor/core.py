"""What the parts of a running conductor share."""

from dataclasses import dataclass

from roost.common.clients import SchedulerClient
from roost.common.tokens import Tokens
from roost.conductor.audit import Auditor
from roost.conductor.events import History
from roost.conductor.flavors import Flavors
from roost.conductor.instances import Instances
from roost.conductor.nodes import Nodes
from roost.conductor.operations import Operations


@dataclass(frozen=True)
class Core:
    instances: Instances
    flavors: Flavors
    auditor: Auditor
    tokens: Tokens
    scheduler: SchedulerClient
    history: History
    operations: Operations
    nodes: Nodes
