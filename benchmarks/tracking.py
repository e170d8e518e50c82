"""`show`, `list` and `download` beside azure-ai-ml, with 30 ms added to every request."""

import random
import shutil
from pathlib import Path
from typing import Any

from benchmarks.blobs import ACCOUNT, Blob
from benchmarks.harness import Table, arguments, measure, run
from benchmarks.service import WORKSPACE, Service, serve

JOB = "job-0"
FILE_BYTES = 100_000


def add_job(service: Service, name: str) -> None:
    """A completed two-node job, with as much in it as Azure's replies have."""
    artifacts = f"azureml://datastores/workspaceartifactstore/ExperimentRun/dcid.{name}"
    data = "azureml://datastores/data/paths/coco/"
    properties: dict[str, Any] = {
        "jobType": "Command",
        "status": "Completed",
        "displayName": name,
        "experimentName": "bench",
        "command": "python train.py --data ${{inputs.data}} --lr ${{inputs.lr}}",
        "computeId": f"{WORKSPACE}/computes/gpu",
        "codeId": f"{WORKSPACE}/codes/code/versions/1",
        "environmentId": f"{WORKSPACE}/environments/torch/versions/1",
        "inputs": {
            "lr": {"jobInputType": "literal", "value": "0.01", "description": None},
            "data": {"jobInputType": "uri_folder", "uri": data, "mode": "ReadOnlyMount", "description": None},
        },
        "outputs": {"default": {"jobOutputType": "uri_folder", "uri": artifacts, "mode": "ReadWriteMount"}},
        "distribution": {"distributionType": "PyTorch", "processCountPerInstance": 1},
        "resources": {"instanceCount": 2, "instanceType": None, "properties": {}, "shmSize": "2g", "dockerArgs": None},
        "services": {
            kind: {"jobServiceType": kind, "endpoint": f"{service.url}/{kind}/{name}?wsid={WORKSPACE}", "port": None}
            for kind in ("Tracking", "Studio")
        },
        "properties": {"_azureml.ComputeTargetType": "amlctrain", "mlflow.source.git.commit": "0" * 40},
        **{key: {} for key in ("tags", "environmentVariables", "parameters")},
        **dict.fromkeys(("description", "identity", "limits", "queueSettings")),
    }
    service.put(f"jobs/{name}", properties)


def add_history(service: Service) -> None:
    times = {"startTimeUtc": "2027-01-01T00:05:00.1234567+00:00", "endTimeUtc": "2027-01-01T02:00:00.1234567+00:00"}
    metric = {"name": "loss", "value": [{"step": 9, "data": {"loss": 0.25}}]}
    service.documents |= {
        f"/history/v1.0{WORKSPACE}/runs/{JOB}/details": {"runId": JOB, "status": "Completed", **times},
        f"/history/v1.0{WORKSPACE}/rundata": {"runMetadata": {"runId": JOB, "outputs": None}},
        f"/metric/v2.0{WORKSPACE}/runs/{JOB}/lastvalues": {"value": [metric]},
    }


def holds(folder: Path, files: dict[str, bytes]) -> bool:
    return all((folder / name).read_bytes() == data for name, data in files.items())


def follow_large_log(service: Service, table: Table, megabytes: int) -> None:
    log, file = (b"x" * 99 + b"\n") * 10_000 * megabytes, "user_logs/std_log.txt"
    service.blobs[f"logs/{file}"] = Blob(log)
    links = {"logFiles": {file: f"{service.url}/{ACCOUNT}/logs/{file}"}}
    service.documents[f"/history/v1.0{WORKSPACE}/runs/{JOB}/details"] |= links
    service.blob_bytes_served = 0
    timing = run(service.gpuyard("logs", JOB, "--follow", check=lambda out: len(out) == len(log)))
    share = service.blob_bytes_served / len(log)
    table.row(f"`logs --follow` of {megabytes} MB", timing, None, f"{share:.4f}x its size moved", "1.1x", share <= 1.1)


def main() -> None:
    options = arguments(__doc__)
    job_count, file_count = (100, 40) if options.quick else (1000, 2000)
    with serve() as service:
        for number in range(job_count):
            add_job(service, f"job-{number}")
        add_history(service)
        files = {f"outputs/{n % 20}/{n}.bin": random.Random(n).randbytes(FILE_BYTES) for n in range(file_count)}
        service.blobs |= {f"azureml/ExperimentRun/dcid.{JOB}/{name}": Blob(data) for name, data in files.items()}
        table = Table("Following jobs", "azure-ai-ml")

        ours = service.gpuyard("show", JOB, check=lambda out: "Completed" in out and "loss = 0.25" in out)
        peer = service.peer(f"print(client.jobs.get({JOB!r}).status)", check=lambda out: "completed" in out.lower())
        table.race("`show` (ours also reads times and metrics)", ours, peer, runs=options.runs, goal=3)

        def lists_all(out: str) -> bool:
            return out.lower().count("completed") == job_count

        ours = service.gpuyard("list", check=lists_all)
        peer = service.peer("for job in client.jobs.list(): print(job.name, job.status)", check=lists_all)
        table.race(f"`list` of {job_count:,} jobs", ours, peer, runs=options.runs, goal=3)

        target = service.folder / "download"

        def clear() -> None:
            shutil.rmtree(target, ignore_errors=True)

        ours = service.gpuyard("download", JOB, "--to", target, before=clear, check=lambda _: holds(target, files))
        code = f"client.jobs.download({JOB!r}, download_path={str(target)!r})"
        peer = service.peer(code, before=clear, check=lambda _: holds(target / "artifacts", files))
        # The peer fetches one file after another, so the delay sets its time, and one run of over a minute will do.
        work = f"`download` of {file_count:,} files of 100 KB (one run of the peer)"
        table.add(work, measure(ours, runs=options.runs)[0], run(peer), goal=5)

        follow_large_log(service, table, 5 if options.quick else 500)


if __name__ == "__main__":
    main()
