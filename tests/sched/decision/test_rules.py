"""What the comparisons with Nova and the reference leave out: bad input, deliberate differences, and chance."""

from collections import Counter

import pytest
from msgspec.structs import replace

from roost.common import config
from roost.common.errors import InvalidInput, NoValidHost, PluginFailed
from roost.common.resources import NodeFacts
from roost.sched.ledger.records import Aggregate
from tests.rig.ledger import Ledger
from tests.sched.decision.worlds import FILTERS

ONE = {"VCPU": 1}
EVERY_FILTER = {"filter_scheduler": {"enabled_filters": ",".join(FILTERS)}}


def pair(settings=None, traits=(), **aggregate):
    """`special` has the traits and is in the aggregate; `plain` is not."""
    special = {"name": "special", "resources": {"VCPU": 4}, "traits": list(traits), "aggregates": ["a"]}
    nodes = [special, {"name": "plain", "resources": {"VCPU": 8}}]
    return Ledger({"nodes": nodes, "aggregates": [{"name": "a", **aggregate}]}, settings)


def offered(ledger, resources=ONE, **fields):
    with ledger.cache.trial():
        try:
            return [each.node_name for each in ledger.select(resources, **fields)[0]]
        except NoValidHost:
            return []


def sized(sizes, **options):
    nodes = [{"name": f"n{number}", "resources": {"VCPU": size}} for number, size in enumerate(sizes)]
    return Ledger({"nodes": nodes}, {"filter_scheduler": options, "scheduler": {"max_attempts": 100}})


def test_a_node_in_no_zone_is_in_the_default_one():
    ledger = pair({"DEFAULT": {"default_availability_zone": "main"}}, zone="edge")
    assert [offered(ledger, zone=zone) for zone in ("edge", "main", "nova")] == [["special"], ["plain"], []]


def test_the_default_schedule_zone_does_not_trap_an_instance_that_is_elsewhere():
    ledger = pair({"DEFAULT": {"default_schedule_zone": "edge"}}, zone="edge")
    assert offered(ledger) == ["special"]
    instance = ledger.place(ONE, zone="nova").decision.instance
    assert offered(ledger, {"VCPU": 6}, instances=[instance], move={"stay": True}) == ["plain"]


@pytest.mark.parametrize(
    ("value", "true", "false"),
    [
        (4, ["4", "= 3", "== 4.0", "!= 5", ">=4", "<= 4", "> 3", "< 5"], ["= 5", "== 3", "!= 4", "> 4", "< 4", "4.0"]),
        ("b", ["s== b", "s!= a", "s< c", "s<= b", "s> a", "s>= b", "<or> a <or> b"], ["s< b", ">= 1", "<or> a"]),
        (("aes", "avx2"), ["<in> avx2", "<all-in> aes avx2"], ["<in> sse", "<all-in> aes sse"]),
        (4, ["<range-in> [ 4 5 )", "<range-in> ( 3 4 ]"], ["<range-in> ( 4 5 ]", "<range-in> [ 3 4 )"]),
        (True, [True, "true", "True"], [False, "False"]),
    ],
)
def test_operators(value, true, false):
    ledger = pair()
    ledger.cache.put(replace(ledger.host("special").node, facts=NodeFacts(capabilities={"a:b": value})))
    assert [spec for spec in (*true, *false) if offered(ledger, extra_specs={"capabilities:a:b": spec})] == true


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"extra_specs": {"capabilities:a": ">= many"}}, "capabilities:a must be of the form `>= NUMBER`"),
        ({"extra_specs": {"capabilities:a": "== nan"}}, "`== NUMBER`"),
        ({"extra_specs": {"ssd": "<or>"}}, "ssd must be of the form"),
        ({"extra_specs": {"ssd": "<or> a b"}}, "`<or> A <or> B`"),
        ({"extra_specs": {"aggregate_instance_extra_specs:k": "<any> a"}}, "not '<any> a'"),
        ({"extra_specs": {"hw:maxphysaddr_bits": "many"}}, "hw:maxphysaddr_bits"),
        ({"image_properties": {"img_hv_requested_version": "new"}}, "img_hv_requested_version must be like"),
        ({"image_properties": {"hw_maxphysaddr_bits": "many"}}, "hw_maxphysaddr_bits must be a number"),
        ({"image_properties": {"hw_ephemeral_encryption": True, "hw_ephemeral_encryption_format": "x"}}, "luks"),
        ({"hints": {"query": ["[>"]}}, "is not JSON"),
        ({"hints": {"query": ["4"]}}, "must be a list"),
        ({"hints": {"query": ['[["="], 1]']}}, "has the operator"),
        ({"hints": {"query": ["[" * 2000]}}, "at most 128"),
        ({"hints": {"query": ["[]", "[]"]}}, "takes one value"),
        ({"hints": {"build_near_host_ip": ["10.0.0.1"], "cidr": ["/99"]}}, "make no subnet"),
    ],
)
def test_malformed_input_is_named(fields, message):
    with pytest.raises(InvalidInput, match=message):
        pair(EVERY_FILTER).place(ONE, **fields)


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ('["and", ["not", ["=", "$host", "plain"]], true]', ["special"]),
        ('["<", "$absent", 1, 2]', []),
        ('[">", "$host", 1]', []),
    ],
)
def test_queries_that_nova_misreads(query, names):
    assert offered(pair(EVERY_FILTER), hints={"query": [query]}) == names


@pytest.mark.parametrize(
    ("trait", "fields"),
    [
        ("CUSTOM_A", {"image_properties": {"trait:CUSTOM_A": "required"}}),
        ("COMPUTE_IMAGE_TYPE_QCOW2", {"image_properties": {"disk_format": "qcow2"}}),
        ("COMPUTE_STORAGE_BUS_SCSI", {"image_properties": {"hw_disk_bus": "scsi", "hw_vif_model": "unheard-of"}}),
        ("COMPUTE_NET_VIRTIO_PACKED", {"image_properties": {"hw_virtio_packed_ring": True}}),
        ("COMPUTE_ACCELERATORS", {"extra_specs": {"accel:device_profile": "fpga"}}),
        ("COMPUTE_SOUND_MODEL_VIRTIO", {"extra_specs": {"hw:sound_model": "virtio"}}),
        ("COMPUTE_SOUND_MODEL_VIRTIO", {"extra_specs": {"hw:sound_model": "VirtIO"}}),
        ("COMPUTE_EPHEMERAL_ENCRYPTION", {"extra_specs": {"hw:ephemeral_encryption": "True"}}),
    ],
)
def test_a_feature_requires_its_trait(trait, fields):
    switches = {"query_placement_for_image_type_support": True, "image_metadata_prefilter": True}
    assert offered(pair({"scheduler": switches}, [trait]), **fields) == ["special"]


def test_image_pre_filters_are_off_by_default():
    assert offered(pair(), image_properties={"disk_format": "qcow2", "hw_disk_bus": "scsi"}) == ["plain", "special"]


def test_the_disabled_trait_takes_a_node_out_of_service():
    assert offered(pair(traits=["COMPUTE_STATUS_DISABLED"])) == ["plain"]


@pytest.mark.parametrize(
    ("metadata", "fields", "reason"),
    [
        ({"filter_tenant_id_x": "p1, p2"}, {"project": "p3"}, "is kept for other projects"),
        ({"instance_type": "gpu"}, {"flavor": "small"}, "is kept for instance_type 'gpu'"),
        ({"trait:CUSTOM_A": "required"}, {}, "is kept for requests that require CUSTOM_A"),
        ({"max_instances_per_host": "0"}, {}, "has reached max_instances_per_host, with 0 instances"),
        ({}, {"extra_specs": {"ssd": True}}, "is in no aggregate whose ssd is 'true'"),
        ({}, {"extra_specs": {"capabilities:vcpus_total": ">= 9"}}, "has vcpus_total 4, not '>= 9'"),
        ({}, {"image_properties": {"architecture": "s390x"}}, "cannot run s390x images"),
    ],
)
def test_a_refusal_says_why(metadata, fields, reason):
    ledger = pair({**EVERY_FILTER, "scheduler": {"enable_isolated_aggregate_filtering": True}}, metadata=metadata)
    with pytest.raises(NoValidHost) as refusal:
        ledger.place(ONE, force=["special"], **fields)
    assert reason in [miss["reason"] for miss in refusal.value.explanation["nearest"]]
    assert refusal.value.explanation["never_fits"]


def test_a_malformed_multiplier_in_an_aggregate_is_passed_over():
    for text, best in (("5", "special"), ("five", "plain"), ("nan", "plain")):
        assert offered(pair(metadata={"cpu_weight_multiplier": text}))[0] == best


def test_a_required_metric_that_is_missing_is_named():
    with pytest.raises(PluginFailed, match=r"MetricsWeigher failed: special does not report all of cpu\.percent"):
        pair({"metrics": {"weight_setting": "cpu.percent=-1"}}).place(ONE)


def test_instant_builds_do_not_count_as_builds_in_progress():
    ledger = sized([64, 8], enabled_filters="IoOpsFilter")
    with pytest.raises(NoValidHost, match="room for only 16"):
        ledger.select(ONE, 17)
    ledger.policy = ledger.policy.with_instant_builds()
    assert {answer[0].node_name for answer in ledger.select(ONE, 17)} == {"n0"}


def test_a_weigher_of_the_other_strategy_is_pointed_out():
    ledger = pair({"scheduler": {"strategy": "pack"}, "filter_scheduler": {"weight_classes": "RAMWeigher"}})
    assert "RAMWeigher" not in [each.name for each in ledger.policy.weighers]
    assert "names RAMWeigher, which counts only when" in config.warnings(ledger.conf)[0]


@pytest.mark.parametrize(
    ("options", "winners"),
    [
        ({}, ["n1"]),
        ({"shuffle_best_same_weighed_hosts": True}, ["n1", "n2"]),
        ({"host_subset_size": 3}, ["n1", "n2", "n3"]),
        ({"host_subset_size": 10**30}, ["n0", "n1", "n2", "n3"]),
        ({"weight_classes": ""}, ["n0", "n1", "n2", "n3"]),
    ],
)
def test_chance_picks_evenly_and_follows_its_seed(options, winners):
    first, second = ([offered(each) for _ in range(120)] for each in (sized([2, 9, 9, 5], **options) for _ in "12"))
    wins = Counter(order[0] for order in first)
    assert sorted(wins) == winners
    assert min(wins.values()) > 60 / len(winners)
    assert all(sorted(order) == ["n0", "n1", "n2", "n3"] for order in first)
    assert first == second


def test_shuffling_keeps_the_order_of_weight_over_many_nodes():
    sizes = [1 + number % 5 for number in range(60)]
    order = offered(sized(sizes, shuffle_best_same_weighed_hosts=True))
    assert len(set(order)) == 60
    assert [sizes[int(name[1:])] for name in order] == sorted(sizes, reverse=True)


def test_a_resize_stays_in_place_whatever_chance_says():
    ledger = sized([2, 9, 9], host_subset_size=3)
    instance = ledger.place(ONE, force=["n0"]).decision.instance
    assert {offered(ledger, {"VCPU": 2}, instances=[instance], move={"stay": True})[0] for _ in range(20)} == {"n0"}


def test_an_aggregate_with_no_members_counts_for_just_as_long_as_it_exists():
    fleet = {"nodes": [{"name": "A", "resources": {"VCPU": 8}}]}
    ledger = Ledger(fleet, {"scheduler": {"limit_tenants_to_placement_aggregate": True}})
    empty = Aggregate("a", "a", metadata={"filter_tenant_id": "p"})
    ledger.place({"VCPU": 1}, project="p")
    ledger.cache.put(empty)
    with pytest.raises(NoValidHost, match="no aggregate that names the project"):
        ledger.place({"VCPU": 1}, project="p")
    ledger.cache.remove(empty)
    assert ledger.place({"VCPU": 1}, project="p").node_name == "A"
