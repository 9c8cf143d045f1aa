"""Reads flavors and server groups from Nova's API database."""

from collections import defaultdict

import sqlalchemy as sa

from roost.common import wire
from roost.common.errors import Conflict, NotFound, did_you_mean, quoted
from roost.sched.nova import objects
from roost.sched.nova.db.databases import (
    FLAVOR_EXTRA_SPECS,
    FLAVOR_PROJECTS,
    FLAVORS,
    GROUP_MEMBERS,
    GROUP_POLICIES,
    GROUPS,
)
from roost.sched.nova.objects import InstanceGroup, NovaFlavor

Condition = sa.ColumnElement[bool]


def read_flavors(connection: sa.Connection, *where: Condition) -> list[NovaFlavor]:
    specs: defaultdict[int, dict[str, str]] = defaultdict(dict)
    of_these = FLAVOR_EXTRA_SPECS.c.flavor_id.in_(sa.select(FLAVORS.c.id).where(*where))
    for number, key, value in connection.execute(sa.select(FLAVOR_EXTRA_SPECS).where(of_these)):
        specs[number][key] = value
    rows = connection.execute(sa.select(FLAVORS).where(*where).order_by(FLAVORS.c.name)).mappings()
    return [objects.read({**row, "extra_specs": specs[row["id"]]}, NovaFlavor, "a flavor") for row in rows]


def find_flavor(connection: sa.Connection, name_or_id: str, project: str | None) -> NovaFlavor:
    """Given a `project`, only among the flavors that it may use."""
    granted = FLAVORS.c.id.in_(sa.select(FLAVOR_PROJECTS.c.flavor_id).where(FLAVOR_PROJECTS.c.project_id == project))
    visible = sa.or_(FLAVORS.c.is_public == sa.true(), granted) if project else sa.true()
    for column in (FLAVORS.c.flavorid, FLAVORS.c.name):
        if found := read_flavors(connection, column == name_or_id, visible):
            return found[0]
    names = connection.scalars(sa.select(FLAVORS.c.name).where(visible))
    raise NotFound(f"Nova has no flavor {quoted(name_or_id)}{did_you_mean(name_or_id, names)}")


def read_groups(connection: sa.Connection, *where: Condition) -> list[InstanceGroup]:
    members: defaultdict[int, list[str]] = defaultdict(list)
    of_these = GROUP_MEMBERS.c.group_id.in_(sa.select(GROUPS.c.id).where(*where))
    for number, server in connection.execute(sa.select(GROUP_MEMBERS).where(of_these)):
        members[number].append(server)
    query = sa.select(GROUPS.c.id, GROUPS.c.uuid, GROUP_POLICIES.c.policy, GROUP_POLICIES.c.rules)
    return [
        InstanceGroup(key, policy or "", _rules(rules), tuple(members[number]))
        for number, key, policy, rules in connection.execute(
            query.where(GROUP_POLICIES.c.group_id == GROUPS.c.id, *where)
        )
    ]


def find_group(connection: sa.Connection, name_or_id: str, project: str | None) -> InstanceGroup:
    """Given a `project`, only among its own groups."""
    named = sa.or_(GROUPS.c.uuid == name_or_id, GROUPS.c.name == name_or_id)
    found = read_groups(connection, named, GROUPS.c.project_id == project if project else sa.true())
    if len(found) > 1:
        raise Conflict(f"{len(found)} of Nova's server groups are named {quoted(name_or_id)}: give the id")
    if not found:
        raise NotFound(f"Nova has no server group {quoted(name_or_id)}")
    return found[0]


def _rules(text: str | None) -> dict[str, str]:
    return {key: str(value) for key, value in wire.decode(text or "{}", dict[str, object], "a group's rules").items()}
