import pytest

from tests.service.azureml import AzureML


@pytest.fixture(scope="session")
def ml(cloud):
    return AzureML(cloud, cloud.workspace)


@pytest.fixture
def cluster(ml):
    """Two nodes at most, released at once. Deleting it ends whatever the test left running."""
    name = ml.add_cluster()
    yield name
    ml.rest.call("DELETE", ml.compute(name))
