"""The promises of the architecture page."""

import ast
import sys

import pytest

from tests.support.rehearsal import ROOT, run

POSIX_ONLY = {"fcntl", "grp", "pty", "pwd", "resource", "termios"}


def imports(package):
    for file in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file.relative_to(ROOT).as_posix(), prefix + alias.name) for alias in node.names)


def test_jobs_imports_neither_pulumi_nor_microsofts_client():
    assert [found for found in imports("jobs") if found[1].startswith(("pulumi", "components", "azure.ai"))] == []


def test_only_the_local_commands_import_the_local_cloud():
    users = {file for file, name in imports("jobs") if name.startswith("localcloud")}

    assert [file for file in users if not file.startswith(("jobs/cli/local", "jobs/project/"))] == []
    assert [found for found in imports("components") if found[1].startswith("localcloud")] == []


def test_the_local_cloud_shares_no_request_code_with_what_it_examines():
    used = {name.split(".")[1] for _, name in imports("localcloud") if name.startswith(("jobs.", "components."))}

    assert used <= {"home", "problems", "sizes"}


@pytest.mark.parametrize("package", ["jobs", "components"])
def test_the_azure_path_imports_nothing_that_windows_lacks(package):
    assert [found for found in imports(package) if found[1].split(".")[0] in POSIX_ONLY] == []


def test_help_loads_no_heavy_library():
    report = run([sys.executable, "-X", "importtime", "-m", "jobs", "--help"], cwd=ROOT, env=None).stderr
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}

    assert "click" in loaded
    assert loaded & {"azure", "jsonschema", "localcloud", "requests", "rich", "yaml"} == set()
