"""One client of a soak: `python -m tests.faults.client FOLDER SEED NUMBER...`. Started again, it carries on."""

import json
import subprocess
import sys
import time
from pathlib import Path

import jobs
from tests.faults.tasks import STORES, Task


def command(*words):
    result = subprocess.run([sys.executable, "-m", "jobs", *map(str, words), "--json"], capture_output=True, text=True)
    if result.returncode == jobs.ServiceError.exit_code:
        raise jobs.ServiceError(result.stderr.rpartition("error: ")[2])
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    return json.loads(result.stdout)


def carry_out(workspace, task):
    file, name, results = task.place / "spec/job.yml", task.name, task.place / "results"
    if task.kind in STORES:
        jobs.push(workspace, task.place / "input", task.stored, pack=task.kind == "packed")
        jobs.pull(workspace, task.stored, task.place / "pulled")
    if task.kind == "run":
        command("run", file, "--name", name, "--to", results)
        return
    if task.kind == "apply":
        name = command("apply", file.parent)[0]["name"]
    else:
        jobs.submit(workspace, jobs.load(file), name=name)
    job = jobs.wait(workspace, name)
    assert job.succeeded, f"{name} is {job.status}"
    jobs.download(workspace, name, results, step="last" if task.kind == "pipeline" else None)


def persist(step):
    """As a user would, try again after an outage. Any other error ends the soak."""
    while True:
        try:
            return step()
        except jobs.ServiceError as error:
            if (error.status or 500) < 500 and error.status != 429:
                raise
            print(error.problems[0].message.partition("\n")[0], flush=True)
            time.sleep(0.2)


def main(folder, seed, *numbers):
    workspace = persist(jobs.connect)
    for task in (Task(Path(folder), int(seed), int(number)) for number in numbers):
        done = Path(folder, "done", task.name)
        if not done.exists():
            persist(lambda task=task: carry_out(workspace, task))
            done.touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
