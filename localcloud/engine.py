"""The real Pulumi engine, kept apart from the user's own login, state and plug-ins."""

import os
import subprocess
import sys
from pathlib import Path

from jobs.problems import InputError, Notify, ServiceError
from localcloud.home import Home
from localcloud.tools import Tools

STACK = "local"


def variables(home: Home, notify: Notify) -> dict[str, str]:
    """What plain `pulumi -C local ...` needs in its environment."""
    home.create()
    home.stacks.mkdir(exist_ok=True)
    engine = str(Tools(home, notify).engine())
    path = [folder for folder in os.environ.get("PATH", os.defpath).split(os.pathsep) if folder != engine]
    return {
        "GPUYARD_HOME": str(home.root),
        "GPUYARD_STACK": STACK,
        "PATH": os.pathsep.join([engine, *path]),
        "PULUMI_HOME": str(home.local / "pulumi"),
        "PULUMI_BACKEND_URL": backend(home),
        # The state holds only this cloud's own keys, which lie beside it in the same private folder.
        "PULUMI_CONFIG_PASSPHRASE": "",
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }


def backend(home: Home) -> str:
    return f"file://{home.stacks}"


def select_stack(home: Home, project: Path, notify: Notify) -> None:
    run(home, project, ["stack", "select", "--create", STACK], notify, quiet=True)


def run(home: Home, project: Path, arguments: list[str], notify: Notify, *, quiet: bool = False) -> None:
    command = ["pulumi", "-C", str(project / STACK), "--non-interactive", *arguments]
    environment = os.environ | variables(home, notify)
    lines = []
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as engine:
        assert engine.stdout
        for line in engine.stdout:
            lines.append(line)
            if not quiet:
                notify(line.rstrip())
    if engine.returncode:
        output = "".join(lines)
        kind = ServiceError if "Status=" in output else InputError
        raise kind(f"`pulumi {arguments[0]}` failed" + (f":\n{output.strip()}" if quiet else ""))
