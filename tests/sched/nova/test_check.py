"""`roost nova check`, and a nova.conf that cannot be used."""

import pytest

from tests.sched.nova.mock_nova import MockNova, ago


def add_flavor(nova, name, specs):
    number = nova.insert("api", "flavors", name=name, vcpus=2, memory_mb=512, root_gb=1, swap=0)
    for key, value in specs.items():
        nova.insert("api", "flavor_extra_specs", flavor_id=number, key=key, value=value)


def test_a_plain_cloud_has_no_differences(tmp_path, cli):
    nova = MockNova(tmp_path, {"pci": {"alias": '{"name": "v", "device_type": "vdpa"}'}})
    add_flavor(nova, "gpu", {"pci_passthrough:alias": "v:1", "hw:cpu_policy": "dedicated"})
    nova.insert("cell1", "compute_nodes", uuid="a", host="a", created_at=ago())
    ran = cli(None, "nova", "check", nova.conf, "-f", "json")
    assert ran.status == 0
    assert [(row["check"], row["result"], row["detail"]) for row in ran.json] == [
        ("flavors", "ok", "1 of 1 can be served"),
        ("cell cell1", "ok", "0 of 1 nodes in service"),
    ]


def test_every_difference_is_listed_at_once(tmp_path, cli):
    classes = {"enabled_filters": "ComputeFilter,RackFilter,RamFilter,PowerFilter", "weight_classes": "site.Cheap"}
    options = {"max_placement_results": 10, "discover_hosts_in_cells_interval": 300}
    nova = MockNova(tmp_path, {"filter_scheduler": classes, "scheduler": options})
    add_flavor(nova, "odd", {"hw:cpu_polcy": "dedicated"})
    nova.sql("cell1", "DROP TABLE services")
    ran = cli(None, "nova", "check", nova.conf, "-f", "json")
    assert ran.status == 1
    for result, names in {
        "failed": ["RackFilter", "PowerFilter", "Cheap", "no such table: services"],
        "warning": ["hw:cpu_polcy", "RamFilter", "ServerGroupAffinityFilter", *options],
    }.items():
        details = [row["detail"] for row in ran.json if row["result"] == result]
        assert len(details) == len(names)
        assert all(any(name in detail for detail in details) for name in names)


@pytest.mark.parametrize(
    ("settings", "status", "words"),
    [
        ({"api_database": {"connection": ""}}, 2, "[api_database] connection is not set"),
        ({"api_database": {"connection": "nova:secret@db"}}, 1, "is not a database URL"),
        ({"DEFAULT": {"servicegroup_driver": "mc"}}, 2, "servicegroup_driver must be db"),
        ({"scheduler": {"max_attempts": "many"}}, 2, "[scheduler] max_attempts is not valid"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, cli, settings, status, words):
    ran = cli(None, "nova", "check", MockNova(tmp_path, settings).conf)
    assert ran.status == status
    assert words in ran.out + ran.err
    assert "secret" not in ran.out + ran.err
