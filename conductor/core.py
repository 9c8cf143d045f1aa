"""The actions and clients of a running conductor, which the HTTP and RPC handlers share."""

from dataclasses import dataclass

from roost.common.clients import SchedulerClient
from roost.common.http.tokens import Tokens
from roost.conductor.actions.audit import Auditor
from roost.conductor.actions.flavors import Flavors
from roost.conductor.actions.gate import Gate
from roost.conductor.actions.guest_logs import GuestLogs
from roost.conductor.actions.instance_operations import Operations
from roost.conductor.actions.instances import Instances
from roost.conductor.actions.nodes import Nodes
from roost.conductor.actions.nova import NovaQuestions
from roost.conductor.actions.plans import Plans
from roost.conductor.actions.projects import Projects
from roost.conductor.actions.rolls import Rolls
from roost.conductor.actions.strays import Strays
from roost.conductor.actions.trash import Trash
from roost.conductor.recovery.recoverer import Recoverer
from roost.conductor.state.events import History


@dataclass(frozen=True)
class Conductor:
    instances: Instances
    flavors: Flavors
    auditor: Auditor
    tokens: Tokens
    scheduler: SchedulerClient
    history: History
    operations: Operations
    nodes: Nodes
    strays: Strays
    trash: Trash
    logs: GuestLogs
    projects: Projects
    plans: Plans
    nova: NovaQuestions
    rolls: Rolls
    recoverer: Recoverer
    gate: Gate
    large_bodies: Gate
