"""Whole clouds on a real Ironic: shards, standbys and outages."""

import logging

import pytest

from roost.common.context import Context
from roost.testing.cloud import wait_until
from tests.agent.drivers import sites

pytestmark = pytest.mark.peers

GOLD = {"CUSTOM_GOLD": 1}


def start_agent(cloud, name, url, shard):
    quick = {"DEFAULT": {"report_interval": 1.5}, "agent": {"poll_interval": 0.5}}
    return cloud.start_agent(name=name, settings=sites.merged(sites.ironic_settings(url, shard, page_size=4), quick))


def nodes(cloud):
    return sorted((node.name, node.agent, node.state) for node in cloud.scheduler.get_nodes(Context()))


def deploy(cloud, name):
    instance = cloud.build(name, GOLD, kind="baremetal", image="debian.qcow2")
    assert instance.state == "active", instance.reason
    return instance


def test_the_old_owners_late_report_does_not_take_the_node_back(local_cloud, ironic, monkeypatch):
    cloud, old, new = local_cloud(), ironic.new_shard(), ironic.new_shard()
    key = ironic.enrol(old, old)
    casts, cast = [], cloud.bus.cast
    monkeypatch.setattr(cloud.bus, "cast", lambda *message: (casts.append(message), cast(*message)))
    start_agent(cloud, "x", ironic.url, old)
    late = [message for message in casts if "update_resource_stats" in message][-1]
    late[-1]["report"]["snapshots"][0]["seq"] += 1000
    start_agent(cloud, "y", ironic.url, new)

    ironic.update(key, shard=new)
    wait_until(lambda: nodes(cloud) == [(old, "y", "up")])
    cast(*late)

    assert deploy(cloud, "b1").node == old
    assert nodes(cloud) == [(old, "y", "up")]
    assert cloud.audit() == []


def test_an_outage_does_not_read_as_no_nodes(local_cloud, ironic, relay, caplog):
    cloud, shard = local_cloud(), ironic.new_shard()
    for number in range(10):
        ironic.enrol(f"{shard}-{number}", shard)
    start_agent(cloud, "x", relay.url, shard)
    for number in range(6):
        deploy(cloud, f"b{number}")

    relay.fails = lambda path: True
    wait_until(lambda: relay.failures >= 4)

    used = [node.used["CUSTOM_GOLD"] for node in cloud.scheduler.get_nodes(Context())]
    assert (len(used), sum(used)) == (10, 6)
    assert {(each.state, each.power) for each in cloud.conductor.get_instances(Context())} == {("active", "running")}
    [line] = [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]
    assert "stale" in line
    assert "Ironic is failing with status 503" in line

    relay.fails = lambda path: False
    deploy(cloud, "b6")
    assert cloud.audit() == []


def test_a_standby_takes_the_shard_over_and_the_old_owner_becomes_the_standby(local_cloud, ironic, relay):
    cloud, shard = local_cloud(), ironic.new_shard()
    keys = {name: ironic.enrol(name, shard) for name in (f"{shard}-a", f"{shard}-b")}
    x = start_agent(cloud, "x", relay.url, shard)
    first = deploy(cloud, "b1")
    start_agent(cloud, "y", ironic.url, shard)
    assert nodes(cloud) == [(name, "x", "up") for name in keys]

    relay.fails = lambda path: True
    wait_until(lambda: nodes(cloud) == [(name, "y", "up") for name in keys])
    assert cloud.used(first.node) == GOLD
    relay.fails = lambda path: False
    wait_until(lambda: not x.agent.tracker.nodes)
    second = deploy(cloud, "b2")
    cloud.delete("b1")
    assert ironic.call("GET", f"nodes/{keys[first.node]}")["instance_uuid"] is None

    cloud.stop("y")
    wait_until(lambda: nodes(cloud) == [(name, "x", "up") for name in keys])

    assert (cloud.used(first.node), cloud.used(second.node)) == ({}, GOLD)
    assert {node.epoch for node in cloud.scheduler.get_nodes(Context())} == {3}
    assert cloud.audit() == []
