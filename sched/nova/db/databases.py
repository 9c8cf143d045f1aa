"""Nova's databases. Roost only ever selects from them, and from no more than the columns named here."""

import contextlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlparse

import sqlalchemy as sa

from roost.common.db.mysql_url import for_pymysql, guard_parameters
from roost.common.errors import InvalidInput, Unavailable
from roost.common.logs import without_passwords

CELL0 = "00000000-0000-0000-0000-000000000000"
CONNECT_S = 5
READ_S = 60


def _table(name: str, columns: str) -> sa.TableClause:
    def kind(column: str) -> Any:
        return sa.DateTime if column.endswith("_at") or column == "last_seen_up" else None

    return sa.table(name, *(sa.column(column, kind(column)) for column in columns.split()))


CELL_MAPPINGS = _table("cell_mappings", "id uuid name database_connection disabled")
HOST_MAPPINGS = _table("host_mappings", "id host")
AGGREGATES = _table("aggregates", "id uuid name")
AGGREGATE_HOSTS = _table("aggregate_hosts", "id aggregate_id host")
AGGREGATE_METADATA = _table("aggregate_metadata", "aggregate_id key value")
FLAVORS = _table("flavors", "id flavorid name vcpus memory_mb root_gb ephemeral_gb swap is_public")
FLAVOR_PROJECTS = _table("flavor_projects", "flavor_id project_id")
GROUPS = _table("instance_groups", "id uuid name project_id")
GROUP_POLICIES = _table("instance_group_policy", "group_id policy rules")
GROUP_MEMBERS = _table("instance_group_member", "group_id instance_uuid")
REQUEST_SPECS = _table("request_specs", "instance_uuid spec")
BUILD_REQUESTS = _table("build_requests", "instance_uuid")
FLAVOR_EXTRA_SPECS = _table("flavor_extra_specs", "flavor_id key value")

SERVICES = _table("services", "id deleted created_at host binary disabled disabled_reason forced_down last_seen_up")
COMPUTE_NODES = _table(
    "compute_nodes",
    "id deleted created_at updated_at uuid host hypervisor_hostname host_ip hypervisor_type hypervisor_version "
    "cpu_info supported_instances numa_topology pci_stats stats metrics",
)
INSTANCES = _table("instances", "deleted uuid node task_state")
SERVERS = _table(
    "instances",
    "deleted hidden created_at deleted_at uuid display_name project_id host node vm_state task_state locked image_ref",
)
SERVER_EXTRAS = _table("instance_extra", "instance_uuid numa_topology")
SERVER_NETWORKS = _table("instance_info_caches", "instance_uuid network_info")
FAULTS = _table("instance_faults", "id created_at instance_uuid message")
MIGRATIONS = _table("migrations", "id deleted updated_at uuid instance_uuid status migration_type source_node")
ACTIONS = _table("instance_actions", "id request_id instance_uuid")
ACTION_EVENTS = _table("instance_actions_events", "action_id event result details")
SERVICE_VERSIONS = _table("services", "deleted host binary version")


class NovaDatabase:
    """Any failure to read is raised as `Unavailable`."""

    def __init__(self, url: str, name: str) -> None:
        self.name = name
        try:
            parsed = sa.make_url(url).difference_update_query(["plugin"])
            limits = {}
            if parsed.get_backend_name() in ("mysql", "mariadb"):
                parsed = for_pymysql(parsed)
                limits = {"connect_timeout": CONNECT_S, "read_timeout": READ_S}
            self._engine = sa.create_engine(
                parsed,
                isolation_level="AUTOCOMMIT",
                pool_size=1,
                pool_recycle=3600,
                pool_pre_ping=True,
                connect_args=limits,
            )
        except ImportError:
            raise InvalidInput(f"there is no driver for {name}: install Roost's [mariadb] extra") from None
        except (sa.exc.ArgumentError, ValueError):
            raise InvalidInput(f"the address of {name} is not a database URL") from None
        if "@" in (parsed.host or ""):  # the rest of the password would be logged as the host
            raise InvalidInput(f"the address of {name} has an @ too many: write %40 for each @ in a password")
        if limits:
            guard_parameters(self._engine, name)

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise Unavailable(f"cannot read {self.name}: {without_passwords(error.orig)}") from None

    def close(self) -> None:
        self._engine.dispose()


def cell_url(template: str, base: str | None) -> str:
    """A cell's URL may have fields such as `{password}`, which `[database] connection` fills in."""
    if not base or "{" not in template:
        return template
    try:
        url = urlparse(base)
        fields = {name: getattr(url, name) for name in ("scheme", "username", "password", "hostname", "port", "query")}
        return template.format(**fields, fragment=url.fragment, path=url.path.lstrip("/"))
    except (LookupError, ValueError):
        raise InvalidInput("[database] connection does not fill in the template of the cell's URL") from None


def fingerprint(connection: sa.Connection, table: sa.TableClause, *where: sa.ColumnElement[bool]) -> tuple[int, int]:
    """The count and the sum of row ids. It changes when a row is added or deleted, and is cheaper than a full read."""
    count, total = connection.execute(sa.select(sa.func.count(), sa.func.sum(table.c.id)).where(*where)).one()
    return count, int(total or 0)
