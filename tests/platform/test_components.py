"""The components in someone else's program."""

import re
from pathlib import Path

import pytest

from components.cluster import GpuCluster, GpuClusterArgs
from components.config.settings import Cluster
from components.stores import BlobContainer, StoreArgs
from tests.platform.stacks import declared, planned

PAGE = Path(__file__).parents[2] / "docs" / "components.md"


def test_the_documented_examples_deploy_as_one_program(project):
    other = project({})
    (other.path / "__main__.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)))

    other.pulumi("up")

    assert planned(other, "--refresh") == []
    assert sorted(item["inputs"]["computeName"] for item in declared(other, "Compute")) == ["a100", "cpu"]
    assert list(other.workspace.platform.datastores) == ["data"]


def test_bad_arguments_are_refused_before_anything_is_declared():
    settings = Cluster(size="Standard_NC6", max_nodes=1)
    with pytest.raises(ValueError, match=r"(?s)'gpu-1' cannot be.*retired"):
        GpuCluster("gpu", GpuClusterArgs(workspace_id="", location="", cluster_name="gpu-1", settings=settings))
    with pytest.raises(ValueError, match="'My_Data' cannot be"):
        BlobContainer("data", StoreArgs(workspace_id="", account_id="", store_name="My_Data"))
