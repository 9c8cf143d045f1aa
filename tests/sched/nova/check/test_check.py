"""`roost nova check`, and a nova.conf that cannot be used."""

import pytest

from tests.sched.nova.mock_nova import MockNova, ago


def test_a_plain_cloud_has_no_differences(tmp_path, cli):
    nova = MockNova(tmp_path, {"pci": {"alias": '{"name": "v", "device_type": "vdpa"}'}})
    nova.add_flavor("gpu", {"pci_passthrough:alias": "v:1", "hw:cpu_policy": "dedicated"})
    nova.insert("cell1", "compute_nodes", uuid="a", host="a", created_at=ago())
    nova.add_server("web", None, "shelved_offloaded")
    ran = cli(None, "nova", "check", nova.conf, "-f", "json")
    assert ran.status == 0
    assert [(row["check"], row["result"], row["detail"]) for row in ran.json] == [
        ("release", "ok", "Nova 34"),
        ("flavors", "ok", "1 of 1 can be served"),
        ("cell cell1", "ok", "0 of 1 nodes in service"),
        ("request specs", "ok", "1 of 1 can be served"),
    ]


def test_every_difference_is_listed_at_once(tmp_path, cli):
    classes = {"enabled_filters": "ComputeFilter,RackFilter,RamFilter,PowerFilter", "weight_classes": "site.Cheap"}
    options = {"max_placement_results": 10, "discover_hosts_in_cells_interval": 300}
    nova = MockNova(tmp_path, {"filter_scheduler": classes, "scheduler": options})
    nova.add_flavor("odd", {"hw:cpu_polcy": "dedicated"})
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


def rows_of(ran, check):
    return [(row["result"], row["detail"]) for row in ran.json if row["check"] == check]


def test_a_servers_own_copy_of_its_flavor_is_read(tmp_path, cli):
    nova = MockNova(tmp_path)
    nova.add_flavor("mended", {"hw:cpu_policy": "dedicated"})
    misspelt = sorted(nova.add_server(name, "a", holds={}, specs={"hw:cpu_polcy": "dedicated"}) for name in "xy")
    ran = cli(None, "nova", "check", nova.conf, "-f", "json")
    [(result, detail)] = rows_of(ran, "request spec")
    assert (ran.status, result) == (0, "warning")
    assert detail == f"{misspelt[0]} and 1 more: unknown extra spec 'hw:cpu_polcy'; did you mean hw:cpu_policy?"
    broken = nova.add_server("z", "a", holds={}, specs={"hw:numa_nodes": "3"})
    ran = cli(None, "nova", "check", nova.conf, "-f", "json")
    assert (ran.status, rows_of(ran, "request specs")) == (1, [("ok", "2 of 3 can be served")])
    assert rows_of(ran, "request spec")[0][1].startswith(f"{broken}: hw:numa_nodes=3 does not split")


@pytest.mark.parametrize(
    ("conductor", "compute", "results"),
    [(67, 67, ["ok"]), (74, 70, ["ok"]), (68, 66, ["ok", "warning"]), (66, 66, ["failed"]), (75, 74, ["failed"])],
)
def test_only_nova_29_to_34_passes(tmp_path, cli, conductor, compute, results):
    nova = MockNova(tmp_path)
    nova.sql("cell0", "UPDATE services SET version = ?", conductor)
    nova.insert("cell0", "services", host="long dead", binary="nova-conductor", version=50)
    nova.insert("cell1", "services", host="a", binary="nova-compute", version=compute, created_at=ago())
    rows = rows_of(cli(None, "nova", "check", nova.conf, "-f", "json"), "release")
    assert [result for result, _ in rows] == results
    assert all(result == "ok" or "Nova 29 (2024.1) to 34" in detail for result, detail in rows)


def test_what_routed_networks_and_notifications_need_is_tried(tmp_path, cli, neutron):
    def checked(name, check, settings):
        (tmp_path / name).mkdir()
        return rows_of(cli(None, "nova", "check", MockNova(tmp_path / name, settings).conf, "-f", "json"), check)

    assert checked("sound", "routed networks", neutron.settings) == [("ok", "Neutron answers")]
    [(result, detail)] = checked("anonymous", "routed networks", {"scheduler": neutron.settings["scheduler"]})
    assert (result, "[neutron] has no auth_type" in detail) == ("failed", True)
    neutron.status = 403
    [(result, detail)] = checked("refused", "routed networks", neutron.settings)
    assert (result, "[neutron] are refused" in detail) == ("failed", True)
    [(result, detail)] = checked("odd", "notifications", {"notifications": {"notification_format": "new"}})
    assert (result, "notification_format" in detail) == ("failed", True)
