"""All that is known of one job, gathered at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from jobs.cloud.workspace import Workspace
from jobs.threads import start
from jobs.tracking.history import HISTORY, Run, descendants, details
from jobs.tracking.job import Job, attempts, get_job
from jobs.tracking.metrics import last_metrics
from jobs.tracking.reasons import reasons

if TYPE_CHECKING:
    from jobs.tracking.failure import Failure


@dataclass(frozen=True, kw_only=True)
class Overview:
    job: Job
    run: Run
    reasons: list[str]
    attempts: list[Job]
    steps: dict[str, Run]
    metrics: dict[str, float]
    failure: Failure | None


def overview(workspace: Workspace, name: str) -> Overview:
    discovery = start(workspace.service, HISTORY, "")
    job = get_job(workspace, name)
    discovery.result()
    run = start(details, workspace, name)
    why = start(reasons, workspace, job)
    tries = start(attempts, workspace, job)
    metrics = start(last_metrics, workspace, name)
    return Overview(
        job=job,
        steps=descendants(workspace, name) if job.kind != "command" else {},
        failure=_failure(workspace, job),
        run=run.result(),
        reasons=why.result(),
        attempts=tries.result(),
        metrics=metrics.result(),
    )


def _failure(workspace: Workspace, job: Job) -> Failure | None:
    if job.succeeded or not job.finished:
        return None
    from jobs.tracking.failure import diagnose  # It loads the storage client, which nothing else here needs.

    return diagnose(workspace, job)
