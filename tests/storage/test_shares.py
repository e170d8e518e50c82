import os
from datetime import UTC, datetime, timedelta

import pytest
from azure.storage.fileshare import ContentSettings, generate_account_sas

from tests.storage.accounts import refused


def names(directory, **options):
    return [item.name for item in directory.list_directories_and_files(**options)]


def test_rclone_copies_checks_moves_and_deletes(account, rclone, tmp_path):
    files = {"empty": b"", "sub/deep/é #1%.bin": os.urandom(9 * 2**20), "sub/a+b.txt": b"text"}
    for name, data in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(data)
    settings = {"account": account.name, "key": account.key, "endpoint": account.url("file"), "share_name": "logs"}
    settings = {f"azurefiles_{name}": value for name, value in settings.items()}

    rclone("copy", tmp_path / "in", ":azurefiles:tree", **settings)
    again = rclone("copy", "-v", tmp_path / "in", ":azurefiles:tree", **settings)
    check = rclone("check", tmp_path / "in", ":azurefiles:tree", **settings)
    rclone("moveto", ":azurefiles:tree/empty", ":azurefiles:kept/moved", **settings)
    rclone("copy", ":azurefiles:tree", tmp_path / "out", **settings)
    rclone("purge", ":azurefiles:tree", **settings)

    assert "nothing to transfer" in again.stderr
    assert "3 matching files" in check.stderr and "could not be checked" not in check.stderr
    del files["empty"]
    assert {name: (tmp_path / "out" / name).read_bytes() for name in files} == files
    assert rclone("lsf", "-R", ":azurefiles:", **settings).stdout.split() == ["kept/", "kept/moved"]


def test_microsofts_client_gets_back_bytes_and_properties(account):
    data, file = os.urandom(5 * 2**20), account.share().get_file_client("é #1%.bin")

    file.upload_file(data, validate_content=True, metadata={"Kept": "1"}, content_settings=ContentSettings("a/b"))

    properties = file.get_file_properties()
    assert (properties.size, properties.metadata) == (len(data), {"Kept": "1"})
    assert properties.content_settings.content_type == "a/b"
    assert file.download_file(validate_content=True).readall() == data
    assert file.download_file(3, 4).readall() == data[3:7]
    [listed] = account.share().list_directories_and_files(include=["Etag", "timestamps"])
    assert (listed.etag, listed.size) == (properties.etag, properties.size)


def test_names_keep_their_case_and_match_without_it(account):
    share = account.share()
    share.create_directory("Runs")
    share.get_file_client("RUNS/Model.pt").upload_file(b"1")

    share.get_file_client("runs/model.PT").upload_file(b"22")

    assert (names(share), names(share, directory_name="runs")) == (["Runs"], ["Model.pt"])
    assert share.get_file_client("Runs/Model.pt").download_file().readall() == b"22"
    with refused(409, "ResourceAlreadyExists"):
        share.create_directory("runs")


@pytest.mark.parametrize("name", ["a:b.txt", "a*", "a?", 'a"', "a<", "a|", "a\tb", "con", "LPT1", "x" * 256])
def test_names_that_azure_cannot_take_are_refused(account, name):
    with refused(400, "InvalidResourceName"):
        account.share().get_file_client(name).create_file(0)


def test_a_name_cannot_leave_its_share(storage, account):
    token = generate_account_sas(account.name, account.key, "sco", "rw", datetime.now(UTC) + timedelta(hours=1))

    reply = storage.http.put(
        f"{account.url('file')}/logs/..%2Fout?{token}", headers={"x-ms-type": "file", "x-ms-content-length": "0"}
    )

    assert (reply.status_code, reply.headers["x-ms-error-code"]) == (400, "InvalidResourceName")


def test_a_final_dot_is_dropped_unless_the_client_says_otherwise(account):
    account.share().get_file_client("a.").create_file(0)
    account.share(allow_trailing_dot=True).get_file_client("b.").create_file(0)

    assert names(account.share()) == ["a", "b."]


def test_folders_must_exist_first_and_be_empty_last(account):
    share = account.share()
    with refused(404, "ParentNotFound"):
        share.get_file_client("a/b").create_file(0)
    share.create_directory("a")
    share.get_file_client("a/b").create_file(0)

    with refused(409, "ResourceTypeMismatch"):
        share.get_file_client("a").create_file(0)
    with refused(409, "DirectoryNotEmpty"):
        share.delete_directory("a")
    share.get_file_client("a/b").delete_file()
    share.delete_directory("a")
    assert names(share) == []


def test_a_range_must_fit_a_file_that_was_created(account):
    file, most = account.share().get_file_client("a"), 4 * 2**20
    with refused(404, "ResourceNotFound"):
        file.upload_range(b"1", 0, 1)
    file.create_file(most + 1)

    with refused(416, "InvalidRange"):
        file.upload_range(b"12", most, 2)
    with refused(413, "RequestBodyTooLarge"):
        file.upload_range(bytes(most + 1), 0, most + 1)
    with refused(400, "Md5Mismatch"):
        file.upload_range(b"1", 0, 1, headers={"Content-MD5": "A" * 22 + "=="})
    file.upload_range(b"1", 1, 1)
    assert file.download_file(0, 3).readall() == b"\x001\x00"


def test_a_full_share_takes_no_more_until_something_goes(account):
    share = account.share()
    share.get_file_client("all").create_file(2**30)

    with refused(413, "ShareSizeLimitReached"):
        share.get_file_client("more").create_file(1)
    share.get_file_client("all").delete_file()
    share.get_file_client("more").create_file(1)


def test_listings_come_in_pages(account):
    share = account.share()
    for name in ("a3", "a1", "b", "a2"):
        share.get_file_client(name).create_file(0)

    pages = share.list_directories_and_files(name_starts_with="a", results_per_page=2).by_page()

    assert [[item.name for item in page] for page in pages] == [["a1", "a2"], ["a3"]]


@pytest.mark.parametrize("signed", [False, True])
def test_a_rename_replaces_only_when_told_to(account, signed):
    token = generate_account_sas(account.name, account.key, "sco", "rwl", datetime.now(UTC) + timedelta(hours=1))
    share = account.share(token if signed else None)
    share.get_file_client("final").upload_file(b"old")
    draft = share.get_file_client("é draft")
    draft.upload_file(b"new")

    with refused(409, "ResourceAlreadyExists"):
        draft.rename_file("final")
    draft.rename_file("Final", overwrite=True)

    assert names(share) == ["Final"]
    assert share.get_file_client("final").download_file().readall() == b"new"
