"""This machine as a node."""

import os
import shutil

from oslo_config import cfg

from roost.agent.overcommit import OPTIONS as OVERCOMMIT_OPTIONS
from roost.agent.overcommit import host_inventory
from roost.agent.state import node_id, state_folder
from roost.common.names import DISK_GB, MEMORY_MB, VCPU
from roost.common.options import Options
from roost.common.resources import NodeFacts, NodeSpec

OPTIONS: list[Options] = [OVERCOMMIT_OPTIONS]


def this_machine(conf: cfg.ConfigOpts, facts: NodeFacts) -> NodeSpec:
    """`facts` are what the driver declares; discovery adds to them."""
    totals = {
        VCPU: os.cpu_count() or 1,
        MEMORY_MB: os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20,
        DISK_GB: shutil.disk_usage(state_folder(conf)).total // 2**30,
    }
    inventories = {name: host_inventory(conf, name, total) for name, total in totals.items()}
    return NodeSpec(node_id(conf), conf.host, inventories, facts=facts)
