import pytest
import requests

from tests.service.azureml import refusal, unique

FOLDER = {"dataType": "uri_folder", "dataUri": "azureml://datastores/data/paths/a/"}


def put(ml, path, **properties):
    return ml.rest.put(path, {"properties": properties})


def test_uploaded_code_is_found_by_its_hash_under_any_name_and_runs(ml):
    name, digest = unique("code"), unique()
    search = {"hash": digest, "hashVersion": "202208"}
    assert ml.rest.get(f"codes/{name}/versions", query=search)["value"] == []

    upload = ml.rest.post(f"codes/{name}/versions/1/startPendingUpload", {})["blobReferenceForConsumption"]
    blob = upload["credential"]["sasUri"].replace("?", "/src/run.sh?")
    requests.put(
        blob, b"echo uploaded", headers={"x-ms-blob-type": "BlockBlob"}, verify=ml.rest.cloud.ca
    ).raise_for_status()
    put(ml, f"codes/{name}/versions/1", codeUri=f"{upload['blobUri']}/src", properties={"hash_sha256": digest})

    [code] = ml.rest.get("codes/another/versions", query=search)["value"]
    assert ml.log(ml.run(ml.command("bash run.sh", codeId=code["id"]))["runId"]) == "uploaded\n"


def test_latest_means_newest_and_the_next_version_follows_the_highest(ml):
    name = unique("data")
    for version in ("9", "2"):
        put(ml, f"data/{name}/versions/{version}", **FOLDER)

    newest = ml.rest.get(f"data/{name}/versions", query={"$orderBy": "createdtime desc", "$top": "1"})

    assert [version["name"] for version in newest["value"]] == ["2"]
    assert ml.rest.get(f"data/{name}")["properties"]["nextVersion"] == "10"


@pytest.mark.parametrize(
    ("collection", "first", "change"),
    [
        ("data", FOLDER, {"dataUri": "azureml://datastores/data/paths/b/"}),
        ("data", FOLDER, {"dataType": "uri_file"}),
        ("environments", {"image": "a", "osType": "linux"}, {"image": "b"}),
        ("environments", {"image": "a"}, {"condaFile": "name: b"}),
        ("codes", {"codeUri": "https://127.0.0.1/a"}, {"codeUri": "https://127.0.0.1/b"}),
    ],
)
def test_a_version_can_be_described_anew_but_not_redefined(ml, collection, first, change):
    path = f"{collection}/{unique()}/versions/1"
    put(ml, path, **first)

    assert refusal(put, ml, path, **first | change).status == 400
    assert put(ml, path, **first, description="new")["properties"]["description"] == "new"


def test_a_container_is_declared_and_deleted_with_its_versions(ml):
    name = unique("data")
    put(ml, f"data/{name}", dataType="uri_folder", description="images")
    put(ml, f"data/{name}/versions/1", **FOLDER)
    assert ml.rest.get(f"data/{name}")["properties"]["description"] == "images"
    assert name in [container["name"] for container in ml.rest.pages("data")]

    ml.rest.call("DELETE", f"data/{name}")

    assert ml.rest.find(f"data/{name}") is None
    assert ml.rest.find(f"data/{name}/versions/1") is None


def test_an_asset_is_a_jobs_input(ml):
    written = ml.run(ml.command("echo rows > ${{outputs.o}}/a", outputs={"o": {"jobOutputType": "uri_folder"}}))
    asset = put(ml, f"data/{unique()}/versions/1", dataType="uri_folder", dataUri=ml.output(written, "o"))

    run = ml.run(ml.command("cat ${{inputs.d}}/a", inputs={"d": {"jobInputType": "uri_folder", "uri": asset["id"]}}))

    assert ml.log(run["runId"]) == "rows\n"
