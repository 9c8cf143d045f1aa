"""`roost.testing.Cloud`, as the author of a plug-in meets it."""

import pytest

from roost.testing import Cloud

FLEET = {"nodes": [{"name": "\N{CHICKEN}", "resources": {"VCPU": 1}}]}


def test_any_folder_will_do(tmp_path):
    with Cloud(tmp_path / "100%41 $state?", FLEET, transport="local") as cloud:
        assert cloud.build("web", {"VCPU": 1}).node == "\N{CHICKEN}"
    assert [path.name for path in tmp_path.iterdir()] == ["100%41 $state?"]


def test_a_service_that_is_running_or_is_not_is_named(local_cloud):
    cloud = local_cloud()
    with pytest.raises(ValueError, match="scheduler is running"):
        cloud.start_scheduler()
    cloud.stop("conductor")
    with pytest.raises(LookupError, match="no ConductorService"):
        cloud.audit()
