"""Deploying a project to the local cloud."""

from pathlib import Path
from typing import Any

from jobs.cloud.stack import find_project
from jobs.problems import InputError, Notify
from localcloud import daemon, engine
from localcloud.home import Home


def bring_up(folder: Path | None, switches: dict[str, Any], notify: Notify, *, quiet: bool = False) -> None:
    project = find_project(folder)
    if project is None:
        fix = "run this in a gpuyard project, or write one with `gpuyard init DIR`"
        raise InputError("there is no local/Pulumi.yaml here or in any folder above", fix)
    home = Home()
    daemon.start(home, notify)
    daemon.control(home, "PATCH", "/local/switches", switches)
    engine.select_stack(home, project, notify)
    engine.run(home, project, ["up", "--yes", "--suppress-outputs", "--suppress-progress"], notify, quiet=quiet)
