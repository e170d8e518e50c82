import json
import re
from pathlib import Path

import pytest

from tests.platform.stacks import PUBLIC_KEY, SMALL, T4

PACK = Path(__file__).parents[2] / "policy"
# Someone else's program, which does all that the rules forbid.
CARELESS = """
from pulumi_azure_native import containerregistry, machinelearningservices as ml, storage

group = {"resource_group_name": "theirs"}
inside = group | {"workspace_name": "theirs"}
account = storage.StorageAccount("open", kind="StorageV2", sku={"name": "Standard_LRS"}, **group)
storage.BlobContainer("public", account_name=account.name, public_access=storage.PublicAccess.BLOB, **group)
storage.FileShare("beside", account_name=account.name, **group)
containerregistry.Registry("admin", sku={"name": "Basic"}, admin_user_enabled=True, **group)
ml.Workspace("keyed", **group)
secret = ml.AccountKeyDatastoreSecretsArgs(secrets_type="AccountKey", key="key")
credentials = ml.AccountKeyDatastoreCredentialsArgs(credentials_type="AccountKey", secrets=secret)
blobs = ml.AzureBlobDatastoreArgs(datastore_type="AzureBlob", credentials=credentials)
ml.Datastore("blobs", properties=blobs, **inside)
nodes = ml.AmlComputePropertiesArgs(vm_size="Standard_NC6")
ml.Compute("unstated", properties=ml.AmlComputeArgs(compute_type="AmlCompute", properties=nodes), **inside)
"""


def violations(team, settings=None):
    """Each as (rule, resource's name, message)."""
    file = team.path / "policy.json"
    file.write_text(json.dumps(settings or {}))
    result = team.pulumi("preview", "--policy-pack", PACK, "--policy-pack-config", file, check=False)
    found = re.findall(r"- \[mandatory\] +(\S+) +(?:\(\S+ (\S+)\))?\n.*\n +(.*)", result.stdout)
    assert "[advisory]" not in result.stdout
    assert bool(found) == bool(result.returncode), result.stdout + result.stderr
    return found


@pytest.fixture(scope="module")
def team(project):
    return project({})


def test_the_defaults_pass_before_and_after_they_are_deployed(team, cloud):
    team.configure(SMALL | {"gpuyard:network": {"private": True}})

    assert violations(team) == violations(cloud) == []


def test_an_organisations_limits_are_enforced_on_config(team):
    clusters = {
        "warm": {"size": T4, "minNodes": 1, "maxNodes": 2, "ssh": {"publicKey": PUBLIC_KEY}},
        "large": {"size": "Standard_ND96asr_v4", "maxNodes": 2},
    }
    team.configure({"gpuyard:clusters": clusters, "gpuyard:tags": {"Team": "vision"}})
    limits = {"allowed-sizes": {"sizes": [T4]}, "gpu-cap": {"gpus": 17}}
    met = {"allowed-regions": {"regions": ["East US"]}, "required-tags": {"tags": ["team"]}}

    found = violations(team, limits | met)

    assert {(rule, name) for rule, name, _ in found if rule != "gpu-cap"} == {
        ("no-open-ssh", "gpuyard-warm"),
        ("scale-to-zero", "gpuyard-warm"),
        ("allowed-sizes", "gpuyard-large"),
    }
    assert [text for rule, _, text in found if rule == "gpu-cap"] == [
        "18 GPUs could run at once, and the cap is 17; lower maxNodes"
    ]


def test_each_rule_catches_another_program(project):
    other = project({})
    (other.path / "__main__.py").write_text(CARELESS)

    found = violations(other, {"allowed-regions": {"regions": ["westeurope"]}, "required-tags": {"tags": ["owner"]}})

    located = ("open", "admin", "keyed", "unstated")
    assert {(rule, name) for rule, name, _ in found if name in ("public", "blobs", *located)} == {
        ("no-public-blobs", "open"),
        ("no-public-blobs", "public"),
        ("tls-1-2", "open"),
        ("no-stored-keys", "admin"),
        ("no-stored-keys", "keyed"),
        ("no-stored-keys", "blobs"),
        ("no-open-ssh", "unstated"),
        ("allowed-sizes", "unstated"),
        *((rule, name) for rule in ("allowed-regions", "required-tags") for name in located),
    }
    assert any(rule == "gpu-cap" and "cannot be counted" in text for rule, _, text in found)
    assert any(rule == "no-account-keys" and "on open" in text for rule, _, text in found)
