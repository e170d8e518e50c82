"""The work of a soak: numbered tasks, each of which can be repeated from its start after any failure."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

STORES = {"blob": "data", "share": "scripts", "packed": "data"}
KINDS = ["upload"] * 4 + [*STORES, "pipeline", "run", "apply"]
# It holds a lock while it runs, so that a second copy of it fails. `hold` stops it halfway.
SCRIPT = """\
set -e
exec 9> {folder}/locks/$3; flock -n 9
echo $3 >> {folder}/journal
mkdir -p outputs
echo half > "$2"/a.bin
while [ -e {folder}/hold ]; do touch {folder}/held; sleep 0.1; done
cp -r "$1"/. "$2"
echo code {code} > outputs/code
echo log of $3
"""


@dataclass(frozen=True)
class Task:
    folder: Path
    seed: int
    number: int

    @property
    def name(self):
        return f"soak{self.number}"

    @property
    def kind(self):
        return KINDS[self.number % len(KINDS)]

    @property
    def place(self):
        return self.folder / "tasks" / self.name

    @property
    def stored(self):
        return f"{STORES[self.kind]}/{self.name}"

    @property
    def code(self):
        """Neighbours share it, so that clients race to upload the same."""
        return self.number // 4

    @property
    def steps(self):
        return [f"{self.name}-first", self.name] if self.kind == "pipeline" else [self.name]

    @property
    def files(self):
        chance = random.Random(f"{self.seed} {self.number}")
        sizes = {"a.bin": chance.randrange(50_000), "é b/c.bin": chance.randrange(1, 100), "empty": 0}
        sizes |= {"blocks.bin": 9_000_000} if self.number % 37 == 4 else {}
        return {name: chance.randbytes(size) for name, size in sizes.items()}

    def write(self):
        script = SCRIPT.format(folder=self.folder, code=self.code).encode()
        files = {f"input/{name}": data for name, data in self.files.items()}
        for name, data in (files | {"code/work.sh": script, "spec/job.yml": json.dumps(self._spec()).encode()}).items():
            (self.place / name).parent.mkdir(parents=True, exist_ok=True)
            (self.place / name).write_bytes(data)

    def _spec(self):
        path = f"azureml://datastores/{self.stored.replace('/', '/paths/')}/" if self.kind in STORES else "../input"
        source, copy = {"type": "uri_folder", "path": path}, {"type": "uri_folder"}
        if self.kind != "pipeline":
            return _command(self.name, source, copy) | {"tags": {"task": self.name}}
        first = _command(self.steps[0], "${{parent.inputs.source}}", copy)
        last = _command(self.name, "${{parent.jobs.first.outputs.copy}}", "${{parent.outputs.copy}}")
        ports = {"inputs": {"source": source}, "outputs": {"copy": copy}}
        return {"type": "pipeline", "jobs": {"first": first, "last": last}, "tags": {"task": self.name}, **ports}


def _command(step, source, copy):
    return {
        "code": "../code",
        "command": "bash work.sh ${{inputs.source}} ${{outputs.copy}} " + step,
        "compute": "azureml:cpu",
        "environment": {"image": "ubuntu:24.04"},
        "inputs": {"source": source},
        "outputs": {"copy": copy},
    }
