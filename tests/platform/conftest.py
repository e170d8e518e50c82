import pytest

from tests.platform.stacks import WIDE


@pytest.fixture(scope="session")
def _wide(project):
    deployed = project(WIDE)
    deployed.pulumi("up")
    return deployed


@pytest.fixture
def wide(_wide):
    """A deployed stack that uses most of the config. A test may edit its config, but must deploy no change."""
    yield _wide
    _wide.configure(WIDE)
