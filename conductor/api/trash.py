"""Routes for the trash."""

from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.trash import EntryIds, RestoredDisk, TrashEntry, TrashListing
from roost.common.wire import Name, Uuid, Value
from roost.conductor.core import Conductor

ROUTES = Routes()


class Restoring(Value, frozen=True):
    entry: Uuid
    instance: Name | None = None


class Emptying(Value, frozen=True):
    entries: EntryIds


@ROUTES.on("GET", "/v1/trash", Role.AUDITOR)
def list_trash(conductor: Conductor, context: Context, node: Name | None = None) -> TrashListing:
    """The discarded disks of all nodes and pools, or of one node and its pools, and the nodes that were not asked."""
    return conductor.trash.get_trash(context, node)


@ROUTES.on("POST", "/v1/trash/restore", Role.ADMIN)
def restore_trash(conductor: Conductor, context: Context, body: Restoring) -> RestoredDisk:
    """Make an entry the disk of a stopped instance, by default its own. The disk that it had goes to the trash."""
    return conductor.trash.restore_trash(context, body.entry, body.instance)


@ROUTES.on("POST", "/v1/trash/empty", Role.ADMIN)
def empty_trash(conductor: Conductor, context: Context, body: Emptying) -> list[TrashEntry]:
    """Erase entries before their time. If one of them cannot be found, none is erased."""
    return conductor.trash.empty_trash(context, body.entries)
