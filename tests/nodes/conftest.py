import itertools

import pytest

from tests.nodes.rig import Rig

_NUMBERS = itertools.count()


@pytest.fixture
def rig(cloud, tmp_path):
    made = Rig(cloud, tmp_path, f"nodes/{next(_NUMBERS)}")
    yield made
    made.close()
