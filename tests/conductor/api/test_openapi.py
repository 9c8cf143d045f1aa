"""The server does what its OpenAPI document says, for input that the document allows and input that it does not."""

import subprocess

import pytest

from tests.rig.deployment import BIN

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"


@pytest.mark.long
def test_the_server_conforms_to_its_document(local_cloud, tmp_path):
    cloud = local_cloud({"nodes": [{"name": "A", "resources": {"VCPU": 8}}]})
    cloud.build("web", {"VCPU": 1})
    command = [BIN / "schemathesis", "run", f"{cloud.url}/openapi.json", "--header", f"X-Auth-Token: {cloud.token}"]
    command += ["--checks", CHECKS, "--phases", "fuzzing", "--max-examples", "20", "--seed", "1"]
    command += ["--suppress-health-check", "all", "--no-color"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert cloud.audit() == []
