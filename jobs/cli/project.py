"""`gpuyard init` and `gpuyard demo`."""

import shlex
from pathlib import Path

import click

from jobs.cli.options import example
from jobs.cli.output import note


@click.command(epilog=example("gpuyard init my-platform"))
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a new project: a platform, its local rehearsal and a sample job."""
    from jobs.project.scaffold import SAMPLE_JOB, write_project

    write_project(folder)
    note(f"Wrote a project in {folder}. Rehearse it on this machine:")
    note(f"  cd {shlex.quote(str(folder))}\n  gpuyard local up\n  gpuyard run {SAMPLE_JOB}")


@click.command(epilog=example("gpuyard demo"))
def demo() -> None:
    """Deploy, train on two nodes, fetch the model and destroy, all on this machine."""
    from jobs.cli.local import require_local_extra

    require_local_extra()
    from jobs.project.demo import run_demo

    run_demo(note)
