"""No edit deletes data, unless it says so."""

import pytest

from tests.platform.stacks import WIDE, declared, planned, pull, push, read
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
    def configure(data, edit=None):
        containers = {"other": {"tier": "cool"}} | ({} if data is None else {"data": data})
        team.configure({"gpuyard:containers": containers, "gpuyard:shares": {"scripts": {}}} | (edit or {}))

    team = project({})
    configure({})
    team.pulumi("up")
    push(team, "data/set", "blob")
    push(team, "scripts/set", "file")
    [container] = [item for item in declared(team, "BlobContainer") if item["id"].endswith("/data")]

    only_the_share = {"gpuyard:protectData": False, "gpuyard:shares": {"scripts": {"protect": True}}}
    for data, edit in (
        ({}, only_the_share | {"azure-native:location": "westus3"}),
        ({"tier": "cool"}, {}),
        (None, {"gpuyard:shares": {}}),
    ):
        configure(data, edit)
        assert "protect" in team.pulumi("up", check=False).stdout
    configure({"protect": False})
    team.pulumi("up")
    assert (pull(team, "data/set"), pull(team, "scripts/set")) == ("blob", "file")

    configure(None)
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
