"""`gpuyard local exec`."""

from __future__ import annotations

import os
import shlex
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jobs.cli.options import example, json_option, yes_option
from jobs.cli.output import confirm, note, show_json
from jobs.cli.specs import load_spec, spec_argument
from jobs.problems import InputError, JobFailed, Problem, refuse

if TYPE_CHECKING:
    from jobs.spec.model import Spec
    from localcloud.node.foreground import Process
    from localcloud.node.order import Data, Task


@click.command(epilog=example("gpuyard local exec job.yml --set inputs.data.path=./sample --python .venv/bin/python"))
@spec_argument
@click.option("--print", "only_print", is_flag=True, help="Print the folder, variables and command; run nothing.")
@json_option
@click.option(
    "--python",
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    help="The interpreter to use. Default: one built from the spec's conda file, or a bare one.",
)
@click.option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for outputs. Give an earlier one to resume its checkpoints. Default: a new one under runs/.",
)
@yes_option
def exec(
    spec_file: str,
    overrides: tuple[str, ...],
    only_print: bool,
    as_json: bool,
    python: Path | None,
    to: Path | None,
    yes: bool,
) -> None:
    """Run one rank of a job in the foreground, for a debugger.

    Needs no cloud and no sign-in: inputs and outputs are folders of this machine, and the rank is a world of one.
    `breakpoint()` stops in this terminal. For an IDE, --print and --json give the same process without starting it.
    """
    spec = load_spec(spec_file, overrides, None)
    runs = not (only_print or as_json)
    if runs and "setup" in spec.options:
        confirm(f"Run this set-up step on your own machine?\n{spec.options['setup']}\n", yes)
    folder = (to or Path("runs", time.strftime(f"exec-%Y%m%d-%H%M%S-{os.getpid()}"))).absolute()
    process = _prepare(spec, folder, python)
    if as_json:
        show_json(vars(process))
    elif only_print:
        exports = [f"export {shlex.quote(f'{name}={value}')}" for name, value in process.variables.items()]
        click.echo("\n".join([f"cd {shlex.quote(str(process.directory))}", *exports, process.command]))
    else:
        code = _run(process)
        note(f"Its files are in {folder}")
        if code:
            raise JobFailed(f"the command exited with code {code}")


def _prepare(spec: Spec, folder: Path, python: Path | None) -> Process:
    from jobs.extensions.expand import expand
    from jobs.rendering.pending import Code
    from jobs.rendering.request import render
    from jobs.spec.snapshot import list_files
    from localcloud.node.foreground import prepare
    from localcloud.node.order import Data

    if spec.kind != "command":
        raise InputError(f"this is a {spec.kind}, and `exec` runs a command job", "use `gpuyard run --stack local`")
    # Retries and cost mean nothing here, and with no cluster to fetch them, secrets come from the user's variables.
    fix = "export it: `exec` reads no vault"
    refuse(
        Problem(f"{name} is not set", fix, spec.locate("gpuyard", "secrets", name))
        for name in spec.options.get("secrets", ())
        if name not in os.environ
    )
    options = {key: value for key, value in spec.options.items() if key in ("checkpoints", "resume", "setup")}
    job = render(expand(replace(spec, options=options), "exec"), None, "exec")["properties"]
    code = job.get("codeId")
    if code and not (isinstance(code, Code) and isinstance(code.source, Path)):
        raise InputError("the code is not on this machine", "add --set code=FOLDER", spec.locate("code"))
    outputs = job.get("outputs") or {}
    return prepare(
        _task(job, python),
        folder,
        code=[(name, path) for name, path, _ in list_files(code.source)] if code else [],
        inputs=_inputs(spec, job),
        outputs={name: Data(type=item["jobOutputType"], mode="Upload", uri="") for name, item in outputs.items()},
        notify=note,
    )


def _task(job: dict[str, Any], python: Path | None) -> Task:
    from localcloud.node.order import Environment, Task

    environment = getattr(job["environmentId"], "properties", {})
    return Task(
        command=job["command"],
        values={f"inputs.{name}": item["value"] for name, item in (job.get("inputs") or {}).items() if "value" in item},
        variables=job.get("environmentVariables") or {},
        environment=Environment(
            image=environment.get("image", ""),
            conda=environment.get("condaFile"),
            python=str(python.absolute()) if python else None,
        ),
        distribution=(job.get("distribution") or {}).get("distributionType"),
    )


def _inputs(spec: Spec, job: dict[str, Any]) -> dict[str, Path | Data]:
    from jobs.rendering.pending import Upload
    from localcloud.node.order import Data

    found: dict[str, Path | Data] = {}
    problems = []
    for name, item in (job.get("inputs") or {}).items():
        uri = item.get("uri")
        if isinstance(uri, Upload):
            found[name] = uri.source
        elif isinstance(uri, str) and uri.startswith(("https://", "wasbs://")):
            found[name] = Data(type=item["jobInputType"], mode="Download", uri=uri)
        elif uri:
            fix = f"point it at a local copy with --set inputs.{name}.path=PATH (`gpuyard data pull` fetches one)"
            problems.append(Problem(f"input {name!r} is in the cloud", fix, spec.locate("inputs", name)))
    refuse(problems)
    return found


def _run(process: Process) -> int:
    import signal
    import subprocess

    # Ctrl-C belongs to the debugger. A handler, unlike SIG_IGN, is not inherited.
    signal.signal(signal.SIGINT, lambda _number, _frame: None)
    variables = os.environ | process.variables
    return subprocess.call(["/bin/bash", "-c", process.command], cwd=process.directory, env=variables)
