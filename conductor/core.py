"""What the parts of a running conductor share."""

from dataclasses import dataclass

from roost.common.clients import SchedulerClient
from roost.common.tokens import Tokens
from roost.conductor.audit import Auditor
from roost.conductor.flavors import Flavors
from roost.conductor.instances import Instances


@dataclass(frozen=True)
class Core:
    instances: Instances
    flavors: Flavors
    auditor: Auditor
    tokens: Tokens
    scheduler: SchedulerClient
