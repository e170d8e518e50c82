"""`--help`, and the commands that have no peer, on the local cloud with a usual input and with ten times as much."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jobs
from benchmarks.harness import GPUYARD, Command, Table, arguments, measure
from tests.support.rehearsal import LocalCloud

HELP_SECONDS = 0.1
CLUSTER = {"size": "Standard_D4s_v3", "maxNodes": 2}


def commands(cloud: LocalCloud, folder: Path, scale: int) -> Iterator[tuple[str, Command]]:
    """Grow the stack, its jobs and its data to `scale` times the usual size."""
    clusters, count, files, batchai = 2 * scale, 10 * scale, 100 * scale, 5 * scale
    cloud.configure(
        {"gpuyard:clusters": {f"cpu{n}": CLUSTER for n in range(clusters)}, "gpuyard:containers": {"data": {}}}
    )
    cloud.pulumi("up")
    workspace = cloud.workspace
    (folder / "data").mkdir(parents=True)
    (folder / "job.yml").write_text("command: echo done\ncompute: azureml:cpu0\nenvironment: {image: x}\n")
    spec = jobs.load(folder / "job.yml", {"experiment_name": f"x{scale}"})
    names = [jobs.wait(workspace, job.name).name for job in [jobs.submit(workspace, spec) for _ in range(count)]]
    for number in range(files):
        (folder / "data" / f"{number}.txt").write_text(str(number))
    jobs.push(workspace, folder / "data", f"data/x{scale}")
    job = {"nodeCount": 1, "stdOutErrPathPrefix": "/logs", "customToolkitSettings": {"commandLine": "python train.py"}}
    for number in range(batchai):
        (folder / f"job{number}.json").write_text(json.dumps({"properties": job}))
    (folder / "preview.json").write_text(cloud.pulumi("preview", "--json", "--show-sames").stdout)

    def command(*words: str | Path) -> Command:
        environment = cloud.env | {"GPUYARD_STACK": "local"}
        return Command([*GPUYARD, *words], environment, cloud.path, lambda: shutil.rmtree(folder / "out", True))

    yield "`cluster list`, 2 clusters", command("cluster", "list")
    yield "`doctor`, 2 clusters", command("doctor")
    yield "`review` of a saved preview, 2 clusters", command("review", folder / "preview.json")
    yield "`local up` with no change, 2 clusters", command("local", "up")
    yield "`compare --html`, 10 jobs", command("compare", "--experiment", f"x{scale}", "--html", folder / "report.html")
    yield "`cost`, 10 jobs", command("cost", "--experiment", f"x{scale}")
    yield "`cancel`, 10 finished jobs", command("cancel", *names)
    yield "`data ls`, 100 files", command("data", "ls", f"data/x{scale}")
    yield "`import`, 5 jobs", command("import", *folder.glob("job*.json"), "--out", folder / "out")


def main() -> None:
    options = arguments(__doc__, runs=3)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory(prefix="gpuyard-bench-") as scratch:
        folder = Path(scratch)
        cloud = LocalCloud(folder, {})
        os.environ |= {"GPUYARD_HOME": str(cloud.home.root), "GPUYARD_CONNECTION": str(cloud.home.connection)}
        try:
            [helping] = measure(Command([*GPUYARD, "--help"]), runs=5 * options.runs)
            usual, large = (
                {
                    work: measure(command, runs=options.runs)[0]
                    for work, command in commands(cloud, folder / str(scale), scale)
                }
                for scale in (1, 2 if options.quick else 10)
            )
            [demo] = measure(Command([*GPUYARD, "demo"]), runs=options.runs)
        finally:
            cloud.stop()
    table = Table("Other commands", "Ten times the input")
    table.row("`--help`", helping, None, None, f"{HELP_SECONDS} s", helping.wall <= HELP_SECONDS)
    table.row("`demo`, tools installed", demo, None, None, "60 s", demo.wall < 60)
    for work, timing in usual.items():
        ratio = large[work].wall / timing.wall
        table.row(work, timing, large[work], f"{ratio:.1f}x as long", "at most 10x", ratio <= 10)


if __name__ == "__main__":
    main()
