"""Stands in for a user's unchanged script: it saves what its process was given."""

import json
import os
import sys
import time
import uuid
from pathlib import Path

batch = {name.removeprefix("AZ_BATCHAI_"): value for name, value in os.environ.items()}
temp, shared = Path(batch["JOB_TEMP"]), Path(batch["SHARED_JOB_TEMP"])
seen = {
    "arguments": sys.argv[1:],
    "variables": {name: value for name, value in batch.items() if not name.startswith(("MLFLOW", "MSI"))},
    "input": Path(batch["INPUT_DATA"], "sample.txt").read_text(),
    "prepared": (temp / "prepared").read_text() if (temp / "prepared").exists() else None,
    "missing": [name for name in ("JOB_TEMP_DIR", "STDOUTERR_DIR", "MPI_HOST_FILE") if not Path(batch[name]).exists()],
}
name = f"{uuid.uuid4()}.json"
Path(batch["OUTPUT_SEEN"], name).write_text(json.dumps(seen))

# No process leaves before all have met in the folder that they share.
(shared / name).touch()
while len(list(shared.glob("*.json"))) < int(batch["PROCESSES"]):
    time.sleep(0.05)
