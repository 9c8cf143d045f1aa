"""Blazar's filter, under the names that its operators have in nova.conf."""

import pytest

PREEMPTIBLE = {"blazar:preemptible": "true"}


@pytest.fixture
def leased(nova_with):
    def start(**options):
        available = "blazarnova.scheduler.filters.blazar_filter.BlazarFilter"
        filters = {"enabled_filters": "BlazarFilter", "available_filters": available}
        nova = nova_with(
            {"filter_scheduler": filters, "blazar:physical:host": options}, ["plain", "free", "own", "other"]
        )
        nova.add_aggregate("freepool", ["free"])
        nova.add_aggregate("mine", ["own"], availability_zone="blazar_1", **{"blazar:owner": "project"})
        nova.add_aggregate("theirs", ["other"], availability_zone="blazar_2", **{"blazar:owner": "another"})
        nova.add_aggregate("shared", ["other"], availability_zone="blazar_2", project="blazar:tenant")
        nova.add_aggregate("rack", ["plain"], **{"blazar:owner": "project"})
        nova.announce()
        return nova

    return start


def test_a_lease_is_for_its_projects_and_other_servers_stay_off_blazars_hosts(leased):
    nova = leased()
    assert nova.offers() == nova.offers(specs=PREEMPTIBLE) == ["plain"]
    assert nova.offers(scheduler_hints={"reservation": ["mine"]}) == ["own"]
    assert nova.offers(scheduler_hints={"reservation": ["mine", "shared"]}) == ["other", "own"]
    for name in ("theirs", "freepool", "rack", "unknown"):
        assert "reservation 0" in nova.refusal(scheduler_hints={"reservation": [name]})
    reserved = {"aggregate_instance_extra_specs:reservation": "1"}
    assert nova.offers(specs=reserved, destination={"host": "free"}) == ["free"]


def test_preemptible_flavors_go_only_to_the_free_pool_where_that_is_allowed(leased):
    nova = leased(allow_preemptibles=True)
    assert (nova.offers(specs=PREEMPTIBLE), nova.offers()) == (["free"], ["plain"])
