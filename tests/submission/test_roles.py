"""A practitioner has roles on the workspace, and none on the subscription."""

import json
import uuid

import pytest

from tests.support.roles import assign

DATA_SCIENTIST = "f6c7c914-8db3-469d-8ca1-694a8f32e121"


@pytest.fixture
def newcomer(cloud, workspace):
    """The variables of someone with no role, and a function that grants hers."""
    principal = str(uuid.uuid4())
    return cloud.as_principal(principal), lambda: assign(cloud.arm, principal, DATA_SCIENTIST, workspace.id)


def test_checks_that_her_roles_forbid_are_reported_and_do_not_block(cloud, write, newcomer):
    env, grant = newcomer
    grant()
    inputs = {"d": {"type": "uri_folder", "path": "azureml://datastores/data/paths/any/"}}
    folder = write({"src/a": uuid.uuid4().hex}, code="src", inputs=inputs).parent

    with cloud.switches(public_prices=False):
        result = cloud.gpuyard("submit", "job.yml", cwd=folder, env=env)
        capped = cloud.gpuyard("submit", "job.yml", "--set", "gpuyard.max_cost=5", cwd=folder, env=env, check=2)

    for subject in ("quota", "prices", "input azureml://datastores/data/paths/any/"):
        assert result.stderr.count(f"not checked: {subject} (your roles do not allow it)") == 1
    assert "price unknown" in result.stderr
    assert "the price of Standard_D4s_v3 is unknown" in capped.stderr


def test_she_gets_the_same_plan_and_cost_cap_as_an_owner(cloud, write, newcomer):
    env, grant = newcomer
    grant()
    folder = write(compute="azureml:spot", gpuyard={"max_cost": 5}).parent

    hers, owners = (cloud.gpuyard("submit", "job.yml", "--dry-run", "--json", cwd=folder, env=e) for e in (env, {}))

    assert json.loads(hers.stdout)["plan"] == json.loads(owners.stdout)["plan"]
    assert json.loads(hers.stdout)["plan"]["highest_cost"] == pytest.approx(5)


def test_a_role_that_arrives_late_is_waited_for(cloud, write, newcomer):
    env, grant = newcomer
    process = cloud.start("submit", "job.yml", "--name", "patient", cwd=write().parent, env=env)
    assert "no access to the workspace yet" in process.stderr.readline()

    grant()

    assert (process.communicate(timeout=120)[0], process.returncode) == ("patient\n", 0)


def test_a_role_that_never_arrives_is_named_with_its_scope(cloud, workspace, write, newcomer):
    env = newcomer[0] | {"GPUYARD_ROLE_WAIT": "1"}

    result = cloud.gpuyard("submit", "job.yml", cwd=write().parent, env=env, check=3)

    assert f"the role 'AzureML Data Scientist' on {workspace.id}" in result.stderr
