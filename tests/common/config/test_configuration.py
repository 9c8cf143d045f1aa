"""Configuration files as operators write them and editors save them."""

import codecs
import logging

import pytest

from roost.agent import service as agent
from roost.cli.local.cloud import OPTIONS
from roost.common import config
from roost.common.errors import InvalidInput
from roost.conductor import service as conductor
from roost.sched import service as scheduler
from roost.sched.decision.policy import load_policy
from tests.sched.decision.worlds import keys_read

NOVA_CONF = """\
# Géré par l'équipe
[DEFAULT]
my_ip = 192.0.2.7
host = node-$my_ip
debug : Yes
cpu_allocation_ratio=0.0
compute_driver = libvirt.LibvirtDriver
[api_database]
connection = mysql+pymysql://nova:pa$sword@db/nova_api
[Filter_Scheduler]
enabled_filters = ComputeFilter , JsonFilter,,
    # IoOpsFilter,
    NumInstancesFilter
\tSameHostFilter,
isolated_hosts = a,, b,
weight_classes = "nova.scheduler.weights.ram.RAMWeigher, nova.scheduler.weights.cpu.CPUWeigher"
ram_weight_multiplier = '-2.5'      # stack
cpu_weight_multiplier = $ram_weight_multiplier
shuffle_best_same_weighed_hosts = ON
host_subset_size =
track_instance_changes = false
[database]
connection = "postgresql://roost:a # b$$@db/roost"
[libvirt]
virt_type = kvm
"""


@pytest.fixture
def load(tmp_path):
    def read(content, options=(*scheduler.OPTIONS, *agent.OPTIONS)):
        path = tmp_path / "roost.conf"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return config.load(["--config-file", str(path)], options)

    return read


def optional_filters(policy):
    return [each.name for each in policy.filters if each.always_at is None]


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.rstrip().encode("cp1252"),
    ],
)
def test_a_nova_conf_however_it_was_saved(load, save):
    conf = load(save(NOVA_CONF))
    policy = load_policy(conf)
    assert optional_filters(policy) == ["JsonFilter", "NumInstancesFilter", "SameHostFilter"]
    assert [(each.name, each.multiplier) for each in policy.weighers] == [("RAMWeigher", -2.5), ("CPUWeigher", -2.5)]
    assert (policy.shuffle, policy.subset_size, conf.filter_scheduler.isolated_hosts) == (True, 1, ["a", "b"])
    assert (conf.debug, conf.host) == (True, "node-192.0.2.7")
    assert conf.database.connection == "postgresql://roost:a # b$@db/roost"
    assert config.warnings(conf) == []


def test_later_files_win_and_the_command_line_wins_over_all(tmp_path):
    (tmp_path / "d").mkdir()
    for name, size in (("main.conf", 2), ("d/20.conf", 4), ("d/10.conf", 3), ("d/30.conf.bak", 5)):
        (tmp_path / name).write_text(f"[DEFAULT]\ndebug = true\n[filter_scheduler]\nhost_subset_size = {size}\n")
    file, folder = f"--config-file={tmp_path}/main.conf", ["--config-dir", f"{tmp_path}/d"]
    assert load_policy(config.load([file, *folder])).subset_size == 4
    assert load_policy(config.load([*folder, file])).subset_size == 2
    assert config.load(["--nodebug", file]).debug is False


def test_old_names_work_and_are_pointed_out(load, caplog):
    conf = load(
        "[DEFAULT]\nscheduler_default_filters = RetryFilter,RamFilter,CoreFilter,DiskFilter,AvailabilityZoneFilter,"
        "IoOpsFilter\nscheduler_weight_classes = RAMWeigher\nscheduler_host_subset_size = 4\n"
        "scheduler_max_attempts = 5\nram_weight_multiplier = -1\n"
    )
    policy = load_policy(conf)
    assert (optional_filters(policy), policy.subset_size, policy.alternates) == (["IoOpsFilter"], 4, 4)
    assert [each.multiplier for each in policy.weighers] == [-1]
    assert not caplog.records
    config.log_warnings(conf)
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 10
    assert "roost.conf: [DEFAULT] scheduler_max_attempts is an old name; write [scheduler] max_attempts" in caplog.text
    assert "roost.conf: [DEFAULT] scheduler_default_filters names RamFilter, which is not needed" in caplog.text


@pytest.mark.parametrize(
    ("section", "key", "advice"),
    [
        ("default", "cpu_allocation_ratio", "the section is [DEFAULT], in capitals"),
        ("DEFAULT", "CPU_Allocation_Ratio", "did you mean cpu_allocation_ratio?"),
        ("DEFAULT", "cpu_alocation_ratio", "did you mean cpu_allocation_ratio?"),
        ("DEFAULT", "host_subset_size", "it belongs in [filter_scheduler]"),
        ("compute", "ram_allocation_ratio", "it belongs in [DEFAULT]"),
        ("compute", "reserved_host_cpus", "it belongs in [DEFAULT]"),
        ("scheduler", "stratgey", "did you mean strategy?"),
        ("scheduler", "enabled_filters", "it belongs in [filter_scheduler]"),
        ("scheduler", "query_placement_for_routed_network_aggregates", "Neutron"),
        ("filter_scheduler", "enabled-filters", "did you mean enabled_filters?"),
        ("filter_scheduler", "memory_weight_multiplier", "no filter or weigher reads it"),
        ("filter_schedular", "host_subset_size", "it belongs in [filter_scheduler]"),
    ],
)
def test_a_key_without_effect_is_named_with_its_file(load, tmp_path, section, key, advice):
    [warning] = config.warnings(load(f"[{section}]\n{key} = 1\n"))
    assert warning.startswith(f"{tmp_path}/roost.conf: [{section}] {key} has no effect")
    assert advice in warning


@pytest.mark.parametrize("options", [scheduler.OPTIONS, conductor.OPTIONS, agent.OPTIONS, []])
def test_another_daemons_option_is_no_mistake(load, options):
    own = load("", options)
    lines = []
    for section, members in (pair for each in OPTIONS for pair in each.items()):
        read = keys_read(own, section)
        lines += [f"[{section}]", *(f"{option.dest} = x" for option in members if option.dest not in read)]
    assert sum("=" in line for line in lines) > 5
    assert config.warnings(load("\n".join(lines), options)) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[DEFAULT]\ncpu_allocation_ratio = nan", r"roost.conf: \[DEFAULT\] cpu_allocation_ratio "),
        ("[DEFAULT]\nram_allocation_ratio = -1", r"roost.conf: \[DEFAULT\] ram_allocation_ratio is not valid"),
        ("[DEFAULT]\nram_weight_multiplier = 1,5", r"roost.conf: \[DEFAULT\] ram_weight_multiplier is not valid"),
        ("[DEFAULT]\ndebug = perhaps", r"\[DEFAULT\] debug is not valid"),
        ("[DEFAULT]\nhost = $host", "host is not valid: it refers to itself"),
        ("[DEFAULT]\nhost = $nothing", "host is not valid: .*nothing"),
        ("[database]\nconnection = x://u:hunter$secret@db", r"connection is not valid: write \$\$ for each \$$"),
        ("[database]\n\n# a comment\nsecret", "roost.conf, line 4: No ':' or '=' found in assignment$"),
        ("strategy = pack", "line 1: a section such as .* must come first"),
        ("[scheduler\n", "line 1: Invalid section"),
        ("[scheduler]\nstrategy = tight", "strategy is not valid: .*spread, pack"),
        ("[filter_scheduler]\nsoft_affinity_weight_multiplier = -1", "soft_affinity_weight_multiplier is not valid"),
        ("[metrics]\nweight_setting = cpu.percent", "weight_setting must be a list of NAME=NUMBER"),
        ("\0\0\0", "not a text file"),
        pytest.param("#" * 5_000_000, "larger than the limit of 4 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(load, content, message):
    with pytest.raises(InvalidInput, match=message):
        load_policy(load(content))


@pytest.mark.parametrize("flag", ["--config-file", "--config-dir"])
def test_a_missing_path_is_named(tmp_path, flag):
    with pytest.raises(InvalidInput, match=r"cannot read .*absent: No such file"):
        config.load([flag, str(tmp_path / "absent")])
