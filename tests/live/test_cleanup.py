"""The suite's own care with money, tried on the local cloud."""

import os
import sys

from jobs.cloud.endpoints import LOCAL_SUBSCRIPTION
from tests.live.stack import GROUPS, Stack
from tests.support.rehearsal import ROOT, run


def test_a_run_removes_its_own_group_without_its_state_and_no_other(cloud, tmp_path):
    ours, other = (Stack.on_azure(tmp_path / name, LOCAL_SUBSCRIPTION, "eastus") for name in ("ours", "other"))
    for stack in (ours, other):
        body = {"location": "eastus", "tags": {"gpuyard-project": "gpuyard-live", "gpuyard-stack": stack.name}}
        cloud.arm.put(f"/subscriptions/{LOCAL_SUBSCRIPTION}/resourceGroups/{stack.name}", body, query=GROUPS)

    ours.remove()

    assert (len(ours.groups()), len(other.groups())) == (0, 1)
    assert [file.stem for file in ours.folder.glob(".pulumi/stacks/*/*.json")] == [ours.name]


def test_the_marker_alone_deploys_nothing():
    result = run([sys.executable, "-m", "pytest", "-q", "tests/live", "-m", "live"], cwd=ROOT, env=os.environ)

    assert " skipped" in result.stdout and " passed" not in result.stdout


def test_tests_here_stay_on_loopback_by_default():
    assert os.environ["PYTHONPATH"] == str(ROOT / "tests/support/site")
