"""Tell job files from the other YAML files of a repository."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jobs.documents.yamlfile import MAX_BYTES

_JOB = re.compile(r"""^(command|trial|create_job) *:|^type *: *["']?pipeline\b""", re.M)
_COMPONENT = re.compile(r"^version *:|^\$schema *:.*Component", re.M)
_SCHEMA = re.compile(r"/(\w+)\.schema\.json")


def is_job_file(path: Path) -> bool:
    """Judged by its top-level keys alone, so that a broken job file counts and a broken template does not."""
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        text = stream.read(MAX_BYTES)
    runs = re.search(r"^(environment|compute|code|type|trigger|\$schema) *:", text, re.M)
    return bool(runs and _JOB.search(text) and not _COMPONENT.search(text))


def find_job_files(folder: Path) -> Iterator[Path]:
    """In order of name. Hidden folders and virtual environments are not entered."""
    for parent, folders, names in os.walk(folder):
        hidden = "pyvenv.cfg" in names
        folders[:] = [] if hidden else sorted(name for name in folders if name[0] != "." and name != "node_modules")
        paths = (Path(parent, name) for name in sorted(names) if name.lower().endswith((".yml", ".yaml")))
        yield from (path for path in paths if path.is_file() and is_job_file(path))


def other_kind(data: Any) -> str | None:
    """What `data` is, if it is plainly another of Azure ML's files."""
    if not isinstance(data, dict):
        return None
    if "version" in data and "name" in data and {"command", "jobs"} & data.keys():
        return "a component"
    if {"command", "trial", "jobs", "component", "create_job", "trigger"} & data.keys():
        return None
    named = _SCHEMA.search(str(data.get("$schema")))
    if named and not re.search("job|schedule", named[1], re.I):
        return f"Azure ML's {named[1]} file"
    return "a conda file" if "dependencies" in data else "an environment" if {"image", "build"} & data.keys() else None
