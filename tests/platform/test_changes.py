"""Changing a deployed stack."""

import json

import pytest

from tests.platform import stacks
from tests.platform.stacks import PUBLIC_KEY, T4, WIDE, declared, planned, pull, push, write_job
from tests.support.waiting import until

# Without protection, a cluster is declared as going with its workspace, which must not spare it a replacement.
SMALL = stacks.SMALL | {"gpuyard:protectData": False}


@pytest.fixture(scope="module")
def team(project):
    deployed = project(SMALL)
    deployed.pulumi("up")
    return deployed


def with_gpu(**changes):
    return SMALL | {"gpuyard:clusters": {"gpu": SMALL["gpuyard:clusters"]["gpu"] | changes}}


def test_a_scale_change_is_made_in_place_and_a_running_job_carries_on(team, tmp_path):
    go = tmp_path / "go"
    name = json.loads(
        team.gpuyard("submit", write_job(team, f"until [ -e {go} ]; do sleep 0.1; done"), "--json").stdout
    )["name"]
    until(lambda: team.workspace.get(f"jobs/{name}")["properties"]["status"] == "Running")
    team.configure(with_gpu(maxNodes=4, idleSeconds=120))

    assert planned(team) == [("update", "Compute", "gpuyard-gpu")]
    team.pulumi("up")

    scale = team.workspace.get("computes/gpu")["properties"]["properties"]["scaleSettings"]
    assert scale == {"minNodeCount": 0, "maxNodeCount": 4, "nodeIdleTimeBeforeScaleDown": "PT2M"}
    go.touch()
    team.gpuyard("wait", name)


def test_a_change_that_azure_cannot_make_in_place_is_previewed_as_a_replacement(wide):
    clusters = WIDE["gpuyard:clusters"]
    changes = {
        "gpu": {"size": "Standard_NC8as_T4_v3"},
        "spot": {"spot": False},
        "fixed": {"ssh": {"publicKey": PUBLIC_KEY + "2"}},
    }
    wide.configure(WIDE | {"gpuyard:clusters": {name: clusters[name] | changes[name] for name in clusters}})

    assert planned(wide) == [("replace", "Compute", f"gpuyard-{name}") for name in sorted(clusters)]


def test_a_replacement_succeeds_under_the_same_name_and_within_the_same_quota(team, cloud):
    team.configure(with_gpu(size="Standard_NC24ads_A100_v4", ssh={"publicKey": PUBLIC_KEY}))
    team.pulumi("up")
    team.configure(with_gpu(size="Standard_NC48ads_A100_v4", maxNodes=1))

    with cloud.switches(quota={"StandardNCADSA100v4Family": 48}):
        team.pulumi("up")

    nodes = team.workspace.get("computes/gpu")["properties"]["properties"]
    assert (nodes["vmSize"], nodes["remoteLoginPortPublicAccess"]) == ("STANDARD_NC48ADS_A100_V4", "Disabled")


def test_the_letter_case_of_a_size_is_no_change(wide):
    clusters = WIDE["gpuyard:clusters"]
    wide.configure(WIDE | {"gpuyard:clusters": clusters | {"gpu": clusters["gpu"] | {"size": T4}}})

    assert planned(wide) == []


def test_the_next_up_picks_up_a_rotated_share_key(team, cloud):
    team.configure(SMALL)
    push(team, "scripts/rotation", "still here")
    [account] = [item["id"] for item in declared(team, "StorageAccount") if item["inputs"]["allowSharedKeyAccess"]]
    key = cloud.arm.post(f"{account}/regenerateKey", {"keyName": "key1"})["keys"][0]["value"]

    team.pulumi("up")

    assert team.workspace.post("datastores/scripts/listSecrets", {})["key"] == key
    assert pull(team, "scripts/rotation") == "still here"


def test_an_edited_asset_is_a_new_version_and_the_old_one_stays(team):
    (team.path / "conda.yml").write_bytes(b"dependencies:\r\n- python=3.12  # Pinned.\r\n")
    environments = {"gpuyard:environments": {"train": {"image": "python:3.12", "condaFile": "conda.yml"}}}
    for path in ("data/first/", "data/second/"):
        team.configure(SMALL | environments | {"gpuyard:dataAssets": {"set": {"path": path}}})
        team.pulumi("up")
        (team.path / "conda.yml").write_text("dependencies: [python=3.12]\n")

    uris = [item["properties"]["dataUri"] for item in team.workspace.pages("data/set/versions")]
    assert uris == ["azureml://datastores/data/paths/first/", "azureml://datastores/data/paths/second/"]
    [environment] = team.workspace.pages("environments/train/versions")
    assert environment["properties"]["condaFile"] == "dependencies:\n- python=3.12\n"


def test_an_image_build_does_not_break_the_next_up(team, cloud, request):
    conda = request.config.rootpath / "tests/nodes/conda.yml"
    team.configure(SMALL)
    team.gpuyard("run", write_job(team, "true", environment={"image": "python:3.12", "conda_file": str(conda)}))
    team.configure(SMALL | {"gpuyard:tags": {"built": "yes"}})

    team.pulumi("up", "--refresh")

    workspace = team.workspace.resource
    assert workspace["tags"]["built"] == "yes"
    group = "/".join(workspace["id"].split("/")[:5])
    grants = cloud.arm.pages(f"{group}/providers/Microsoft.Authorization/roleAssignments")
    assert workspace["identity"]["principalId"] in [item["properties"]["principalId"] for item in grants]


def test_a_cluster_can_move_into_a_subnet_of_your_own(team, cloud):
    space = {"location": "eastus", "properties": {"addressSpace": {"addressPrefixes": ["10.1.0.0/16"]}}}
    network = cloud.arm.put(f"{stacks.group_of(team)}/providers/Microsoft.Network/virtualNetworks/own", space)
    subnet = cloud.arm.put(f"{network['id']}/subnets/nodes", {"properties": {"addressPrefix": "10.1.0.0/24"}})["id"]
    team.configure(with_gpu(subnet=subnet, publicIp=False))

    team.pulumi("up")

    nodes = team.workspace.get("computes/gpu")["properties"]["properties"]
    assert (nodes["subnet"], nodes["enableNodePublicIp"]) == ({"id": subnet}, False)
