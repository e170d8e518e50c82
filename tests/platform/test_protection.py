"""No edit deletes data, unless it says so."""

import pytest

from tests.platform.stacks import SMALL, WIDE, declared, planned, pull, push, read
from tests.support.rehearsal import run

CONTAINERS, SHARES = WIDE["gpuyard:containers"], WIDE["gpuyard:shares"]
WITHOUT_FAST = {name: item for name, item in CONTAINERS.items() if name != "fast"}
EDITS = {
    "remove a container": {"gpuyard:containers": WITHOUT_FAST},
    "rename a container": {"gpuyard:containers": WITHOUT_FAST | {"quick": {"tier": "premium"}}},
    "change a container's tier": {"gpuyard:containers": CONTAINERS | {"fast": {}}},
    "change a share's tier": {"gpuyard:shares": SHARES | {"scripts": {"tier": "premium"}}},
    "turn a container into a share": {"gpuyard:containers": WITHOUT_FAST, "gpuyard:shares": SHARES | {"fast": {}}},
    "remove all shares": {"gpuyard:shares": {}},
    "remove a container and the protection at once": {"gpuyard:containers": WITHOUT_FAST, "gpuyard:protectData": False},
    "move to another region": {"azure-native:location": "westus3"},
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_would_delete_data_is_refused_at_preview(wide, edit):
    wide.configure(WIDE | EDITS[edit])

    result = wide.pulumi("preview", check=False)

    assert result.returncode
    assert "protect" in result.stdout


def test_data_survives_such_edits_even_without_a_preview_and_goes_in_two_deliberate_steps(project, cloud):
    team = project(SMALL)
    team.pulumi("up")
    push(team, "data/set", "blob")
    push(team, "scripts/set", "file")
    [container] = declared(team, "BlobContainer")

    for edit in (
        {"azure-native:location": "westus3"},
        {
            "azure-native:location": "westus3",
            "gpuyard:protectData": False,
            "gpuyard:shares": {"scripts": {"protect": True}},
        },
        {"gpuyard:containers": {"data": {"tier": "cool"}}},
        {"gpuyard:containers": {}, "gpuyard:shares": {}},
    ):
        team.configure(SMALL | edit)
        assert team.pulumi("up", check=False).returncode
    team.configure(SMALL)
    team.pulumi("up")
    assert (pull(team, "data/set"), pull(team, "scripts/set")) == ("blob", "file")

    team.configure(SMALL | {"gpuyard:containers": {"data": {"protect": False}}})
    assert planned(team) == []
    team.pulumi("up")
    team.configure(SMALL | {"gpuyard:containers": {}})
    team.pulumi("up")
    assert read(cloud, container["id"]) is None
    assert pull(team, "scripts/set") == "file"


def test_a_plain_destroy_is_refused(wide):
    result = run(["pulumi", "-C", "local", "destroy", "--yes"], cwd=wide.path, env=wide.env, check=False)

    assert result.returncode
    assert "protected" in result.stdout


def test_what_holds_no_data_can_be_removed_freely(wide):
    removed = ["gpuyard:readers", "gpuyard:budget", "gpuyard:dataAssets", "gpuyard:environments", "gpuyard:clusters"]
    plain = {name: {"tier": item.get("tier", "hot")} for name, item in CONTAINERS.items()}
    wide.configure({key: value for key, value in WIDE.items() if key not in removed} | {"gpuyard:containers": plain})

    assert {(operation, kind) for operation, kind, _ in planned(wide)} == {
        ("delete", kind)
        for kind in ("RoleAssignment", "Budget", "DataVersion", "EnvironmentVersion", "Compute", "ManagementPolicy")
    }
