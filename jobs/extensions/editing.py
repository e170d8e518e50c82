"""The few edits that the extensions make to a spec's data."""

from typing import Any

from jobs.spec.units import Unit


def section(mapping: dict[str, Any], key: str) -> dict[str, Any]:
    found: dict[str, Any] = mapping.get(key) or {}
    mapping[key] = found
    return found


def add_output(unit: Unit, name: str, uri: str) -> str:
    """Mount a folder for writing, and return the shell word that names it."""
    section(unit.scope.job, "outputs")[name] = {"type": "uri_folder", "mode": "rw_mount", "path": uri}
    if unit.scope.has_component:
        section(unit.scope.body, "outputs")[name] = {"type": "uri_folder"}
    return f'"${{{{outputs.{name}}}}}"'


def variables(unit: Unit) -> dict[str, Any]:
    return section(unit.scope.job if unit.scope.has_component else unit.scope.body, "environment_variables")
