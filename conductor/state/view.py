"""An instance as users see it."""

from roost.common.guests import Setting
from roost.common.instances import InstancePlace, InstanceState, InstanceView
from roost.conductor.state.instance import Instance, pool_of


def view_of(instance: Instance) -> InstanceView:
    placing = instance.placing
    dropping = instance.drops[0].selection if instance.state is InstanceState.DELETING and instance.drops else None
    where = instance.home or (instance.attempt and instance.attempt.selection) or dropping
    claim = where.decision if where else None
    return InstanceView(
        id=instance.id,
        name=instance.name,
        state=instance.shown_state,
        node=where.node_name if where else None,
        resources=claim.resources if claim else placing.resources,
        pinned_cpus=claim.pinned_cpus if claim else [],
        reason=instance.shown_reason,
        explanation=instance.explanation,
        power=instance.power,
        kind=placing.kind,
        image=placing.image,
        flavor=placing.flavor,
        extra_specs=placing.extra_specs,
        group=placing.group,
        zone=placing.zone,
        pool=(claim.pool or None) if claim else None,
        project=instance.project,
        claim=where.claim if where else None,
        node_id=where.node if where else None,
        request_id=instance.request_id,
        operation=instance.operation,
        failed=instance.failed,
        user=instance.user,
        created_at=instance.created_at,
        addresses=list(instance.addresses),
        ports=list(placing.ports),
        exit_code=instance.ending.exit_code,
        out_of_memory=instance.ending.out_of_memory,
        recreate=Setting.RECREATE in instance.settings,
        flavor_overridden=placing.flavor_overridden,
        error_code=instance.error_code if instance.failed else None,
        priority=placing.priority,
        preemptible=placing.preemptible,
        job=placing.job,
        time_limit=placing.time_limit,
        ends_at=instance.ends_at,
        immovable=instance.immovable,
    )


def place_of(instance: Instance) -> InstancePlace:
    placing, home = instance.placing, instance.home
    node, pool = home.node_name if home else None, pool_of(home) if home else ""
    asked = placing.resources, placing.extra_specs, placing.kind, placing.zone, instance.group
    return InstancePlace(instance.id, instance.name, instance.project, node, pool, *asked, instance.immovable)
